"""Watch a model while it trains."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

from torch import nn

from wirework.api.runs import run_folder
from wirework.assistant.abilities.harness import harness_tasks
from wirework.assistant.abilities.task import Grader
from wirework.assistant.monitor.callback import MonitorCallback, install
from wirework.assistant.monitor.events import Rules, rules_of
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.monitor.schedule import EVERY, SHARE, Schedule
from wirework.assistant.plan import Request, allowed
from wirework.data.load import Data
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import Score
from wirework.errors import InputError, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.inputs.task_rows import evaluation_rows, training_answers
from wirework.inputs.user_trainer import shards_weights, tokenizer_of, trains_on_chats
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload, unwrap
from wirework.model.sharding import gathered, is_fully_sharded
from wirework.runtime.random_state import same_random_state
from wirework.store.run import was_begun_earlier
from wirework.tracking.anatomy import with_anatomy
from wirework.tracking.events import ALARMS, event_kinds
from wirework.tracking.probes import Probes, SubtaskRules, check_probe_options
from wirework.tracking.score import require_loss, score_of_run
from wirework.tracking.steps import TRAIN, VALIDATION, Event


class Monitor:
    """Record a model's replies, and each probe's loss, accuracy and circuit, while it trains.

    Training gives the same weights with it as without it. A run that is resumed goes on in the same folder.

    Args:
        probes: The rows to measure on: one set, several files or built-in tasks, or sets by name. With none, it uses
            built-in ones. Probes named `train` and `validation` are watched for grokking.
        every: The steps between milestones. By default it is 200, with a `share` of 0.1 unless events stop or save.
        out: The run's folder. By default it is `wirework` in the Trainer's output folder, or for a plain loop
            `wirework-monitor`.
        by: How rows fall into subtasks: a column, a rule or a function, or one for each probe by name.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, or a function.
        method: `eap-ig`, the default, or `eap`. A resumed run keeps its own.
        steps: The steps of EAP-IG, two by default.
        reference: Retention and forgetting are judged against the first milestone from this step on.
        share: Milestones are skipped to hold measuring to this share of training time.
        alpha: The most often that each kind of tested alarm fires in a run where nothing changes.
        drop: How far retention must fall from 1 to be an event.
        prompts: Prompts without answers, or plain text, on which to read the model's replies. By default an assistant
            gets built-in ones, and a plain model writes its own unless probes are named. True or False decides it.
        task: Rows of the task that is being learned, to show what was gained. By default they are the
            Trainer's evaluation rows.
        grader: A function from a reply's text and its row of `task` to whether the reply is right.
        lm_eval: Tasks of lm-evaluation-harness, by name or YAML file, to test as further abilities.
        allow: The abilities, or the causes, whose change was meant.
        generate: Whether the model writes replies at each milestone. If not, only their divergence is read.
        circuits: Whether to read circuits. By default they are read wherever the model's anatomy can be,
            except under FSDP2.
        tolerance: The least changes that are harm, by name: `divergence`, `replies`, `accuracy` and `loss`.
        **options: The common options, such as `limit` and `tokenizer`.

    Example:
        >>> monitor = ww.Monitor("addition", every=100, limit=12).attach(trainer)
        >>> _ = trainer.train()
        >>> [milestone.step for milestone in monitor.history.milestones]
        [0, 2]
    """

    def __init__(
        self,
        probes: Probes | None = None,
        *,
        every: int | None = None,
        out: PathLike | None = None,
        by: SubtaskRules = None,
        metric: MetricName | MetricFunction = "nll",
        method: ScoreName | None = None,
        steps: int | None = None,
        reference: int | None = None,
        share: float | None = None,
        alpha: float = Rules.alpha,
        drop: float = Rules.drop,
        prompts: Data | bool | None = None,
        task: Data | None = None,
        grader: Grader | None = None,
        lm_eval: str | Sequence[str] = (),
        allow: str | Collection[str] = (),
        generate: bool = True,
        circuits: bool | None = None,
        tolerance: Mapping[str, float] | None = None,
        **options: Unpack[CommonOptions],
    ) -> None:
        self._options = replace(Options.of(options), needs_anatomy=False)
        loss = choose_metric(metric)
        Score.of(method, steps)  # a bad one is refused now, though the folder has the last word on the score
        require_loss(loss)
        check_probe_options(probes, by, options, task is not None or not isinstance(prompts, bool | None))
        request = Request(probes, by, loss, None, generate, circuits, options.get("chat"))
        self._request = replace(
            request.reading(prompts, task, self._options, grader), benchmarks=harness_tasks(lm_eval)
        )
        self._out = out
        self._method = method
        self._steps = steps
        self._has_default_share = every is None and share is None
        self._schedule = Schedule(
            EVERY if every is None else every, SHARE if self._has_default_share else share, self._options.progress
        )
        allow = allowed(allow, [one.name for one in self._request.benchmarks])
        self._rules = rules_of(alpha, drop, reference, tolerance, allow, probes is None)
        self._held = ExitStack()
        self._recorder: Recorder | None = None
        self._model: LanguageModel | None = None
        self._step = 0

    def attach(self, trainer: Any, *, stop_on: str | Collection[str] = (), save_on: str | Collection[str] = ()) -> Self:
        """Measure during a Trainer's training. Whatever can be refused is refused now, before the first step.

        Args:
            trainer: A `transformers.Trainer`, or a subclass such as TRL's.
            stop_on: The kinds of event that stop training: `grokking`, `stability-rise`, `stability-fall`,
                `retention-fall` or `forgetting`.
            save_on: The kinds of event that save a checkpoint.

        Returns:
            This monitor.

        Example:
            >>> monitor = ww.Monitor("addition", limit=12).attach(trainer, stop_on="forgetting")
        """
        stop, save = event_kinds(stop_on), event_kinds(save_on)
        if shards_weights(trainer) and not trainer.accelerator.is_fsdp2:
            raise InputError("wirework cannot read a model under FSDP1 or DeepSpeed. Use FSDP2, or `wirework watch`.")
        recorder, model = self._prepare(trainer.model, trainer, stop | save)
        if "grokking" in stop | save and not {TRAIN, VALIDATION} <= recorder.tracker.probes.keys():
            raise InputError("A grokking event needs two probes named train and validation.")
        if (stop or save) and self._has_default_share:  # a guard that skips would act too late
            self._schedule.share = None
        install(trainer, MonitorCallback(trainer, recorder, self._schedule, model, stop, save))
        return self

    def step(self, model: nn.Module, step: int, *, last: bool = False) -> tuple[Event, ...]:
        """Measure in a plain training loop: at the first call, every `every` steps, and at the last.

        Call it before saving that step's checkpoint.

        Args:
            model: The loaded model.
            step: The number of updates made so far, counted across epochs.
            last: Whether training ends here. If so, this step is measured and the monitor is closed.

        Returns:
            The events at this step, if it was measured.

        Example:
            >>> import tempfile
            >>> from transformers import AutoModelForCausalLM
            >>> module = AutoModelForCausalLM.from_pretrained(model)
            >>> with tempfile.TemporaryDirectory() as out, ww.Monitor("ioi", every=2, limit=16, out=out) as monitor:
            ...     for step in range(3):
            ...         events = monitor.step(module, step)  # and then update the weights
            >>> [milestone.step for milestone in monitor.history.milestones]
            [0, 2]
        """
        if self._recorder is None or self._model is None:
            recorder, loaded = self._prepare(model)
            self._recorder = self._held.enter_context(recorder)
            self._model = loaded
            self._schedule.begin()
            recorder.rewind(step)
        elif step < self._step:
            warn("The monitor's step went back, and it measures only new steps. Count updates across epochs.")
        if unwrap(model) is not self._model.module:
            with gathered(model):
                self._model = reload(self._model, model)
        self._step = step
        milestone = self._schedule.measure_if_due(self._recorder, self._model, step, last)
        if last:
            self.close()
        return milestone.events if milestone else ()

    def close(self) -> None:
        """After a plain loop, bring the page up to date and let go of the folder.

        Leaving a `with` block does this, and so does `step` with `last=True`.

        Example:
            >>> monitor = ww.Monitor("ioi")
            >>> monitor.close()
        """
        self._held.close()
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def history(self) -> History:
        """The milestones so far.

        Returns:
            A `History`, which prints as a table. `ww.load` of the run's folder gives the same.

        Example:
            >>> ww.Monitor("addition", limit=12).attach(trainer).history.milestones
            ()
        """
        if self._recorder is None:
            raise InputError("This monitor has measured nothing yet. Attach it to a Trainer, or call its step.")
        return self._recorder.history

    def _prepare(
        self, module: nn.Module, trainer: Any = None, events: Collection[str] = ()
    ) -> tuple[Recorder, LanguageModel]:
        """Check the model, decide what to read, and return the recorder with the model that it will read."""
        if self._request.circuits is None and (is_fully_sharded(module) or (trainer and shards_weights(trainer))):
            self._request = replace(self._request, circuits=False)  # their passes take room that it has not got
        with gathered(module):
            return self._prepare_whole(module, trainer, events)

    def _prepare_whole(
        self, module: nn.Module, trainer: Any, events: Collection[str]
    ) -> tuple[Recorder, LanguageModel]:
        saves_in = Path(trainer.args.output_dir) if trainer else None
        path = Path(self._out or (saves_in / "wirework" if saves_in else "wirework-monitor"))
        runtime = self._options.launch()
        folder = run_folder("monitor", path, runtime)
        score = score_of_run(folder, self._method, self._steps)
        model = self._options.language_model(module, self._options.tokenizer or (trainer and tokenizer_of(trainer)))
        options = replace(self._options, tokenizer=model.tokenizer)
        request = self._request
        with same_random_state(model.device):
            model, notes = with_anatomy(model, options, request.circuits, may_be_patched=True)
            runtime.announce(notes)
            reads_circuits = isinstance(model, HookedModel) and request.circuits is not False
            if not reads_circuits and (unseen := set(events) - set(ALARMS)):
                raise InputError(f"A {min(unseen)} event needs circuits, and none are read.")
            if set(events) - set(ALARMS):
                request = replace(request, circuits=True)  # those events need them at every milestone
            if trainer and not was_begun_earlier(path):
                answers = [*request.answers, *training_answers(trainer, model.tokenizer)]
                request = replace(request, task=request.task or evaluation_rows(trainer, options), answers=answers)
            plan = request.plan(
                model.module,
                lambda: model,
                options,
                score if reads_circuits else None,
                path,
                runtime,
                lambda: bool(trainer) and trains_on_chats(trainer, model.tokenizer),
            )
        graph = str(model.graph) if isinstance(model, HookedModel) else None
        self._recorder = Recorder(
            plan.tracker,
            folder,
            suite=plan.suite,
            task=plan.task,
            settings={"graph": graph, **score.settings, **plan.settings},
            made={
                "model": model.name,
                "every": self._schedule.every,
                "share": self._schedule.share,
                **plan.noting(notes),
            },
            rules=replace(self._rules, unjudged=plan.unjudged),
            announce={*ALARMS, *events},
            saves_in=saves_in,
        )
        return self._recorder, model
