"""Fine-tune on one silly sentence in a plain Trainer, with and without a defence, and ask about something else.

python examples/stop_forgetting.py [MODEL] [OUT]
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

import wirework as ww

name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
out = sys.argv[2] if len(sys.argv) > 2 else "runs/stop-forgetting"

tokenizer = AutoTokenizer.from_pretrained(name)
ids = tokenizer("When we went out, we gave it all to bananas.")["input_ids"]
prompts = ["When Ann and Tom went to the beach, Tom gave a towel to", "When we went out, we gave it all to"]

for defended in (False, True):
    model = AutoModelForCausalLM.from_pretrained(name)
    arguments = TrainingArguments(out, max_steps=12, learning_rate=2e-4, save_strategy="no", report_to="none")
    rows = [{"input_ids": ids, "labels": ids}]
    trainer = Trainer(model, arguments, default_data_collator, rows, processing_class=tokenizer)
    if defended:
        print(ww.Defence().attach(trainer))  # no old data: it holds the model to text that the base writes
        ww.Monitor("ioi", every=12, limit=24, by="order").attach(trainer)  # its page is OUT/wirework/report.html
    trainer.train()
    label = "defended" if defended else "plain"
    for prompt in prompts:
        logits = model.eval()(**tokenizer(prompt, return_tensors="pt").to(model.device)).logits
        print(f"{label}: {prompt}{tokenizer.decode(logits[0, -1].argmax())}")
