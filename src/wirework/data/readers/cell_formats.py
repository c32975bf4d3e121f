"""A spreadsheet's value as its number format shows it."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal

_LITERAL = r"""(?:"[^"]*"|\\.|[-+$€£¥() %])*"""
_NUMBER = re.compile(
    rf"(?P<before>{_LITERAL})(?P<whole>[#,]*[0,]*0)(?:\.(?P<places>0+)(?P<optional>#*))?(?P<after>{_LITERAL})"
)
_LAYOUT = re.compile(r"""("[^"]*"|\\.)|\[\$([^-\]]*)[^\]]*\]|[_*].|\[[A-Za-z]+\d*\]""")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: object, code: str) -> tuple[str, bool]:
    """Return the cell's text, and whether that is what the sheet shows. Where it is not, it is the plain value."""
    if value is None:
        return "", True
    if isinstance(value, bool):
        return str(value).upper(), True
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        text = str(value).removesuffix(" 00:00:00")
        return text, re.sub("[ymdhs]", "0", code.lower().replace("\\", "")) == re.sub(r"\d", "0", text)
    if not isinstance(value, int | float):
        return str(value), True
    if code.lower() not in ("general", "@"):
        text = _formatted(value, code)
        return text or _plain(value), bool(text)
    return _plain(value), True


def _plain(value: float) -> str:
    """Write a number to the 15 digits that a sheet keeps, so that 0.1 + 0.2 shows as 0.3."""
    short = f"{value:.15g}"
    return short if isinstance(value, float) and len(short) < 15 else str(value)


def _literal_of(match: re.Match[str]) -> str:
    """Return the text that a part of a format shows. Colours and padding show none, and [$€-407] is a currency."""
    literal, currency = match.groups()
    if currency:
        return f'"{currency}"'
    return literal or ""


def _formatted(value: float, code: str) -> str:
    """Write a number with fixed decimals or thousands, or as a percentage or currency. Other formats give no text."""
    sections = _LAYOUT.sub(_literal_of, code).split(";")  # for positive numbers, negative ones and zero
    position = 0
    if value < 0 and len(sections) > 1:
        position = 1
    elif value == 0 and len(sections) > 2:
        position = 2
    match = _NUMBER.fullmatch(sections[position])
    if not match or "[" in sections[0] or not abs(value) < 1e100:
        return ""
    percents = re.sub(r'"[^"]*"|\\.', "", match["before"] + match["after"]).count("%")
    digits = str(abs(value)) if isinstance(value, int) else f"{abs(value):.15g}"
    number = Decimal(digits) * 100**percents
    least, optional = len(match["places"] or ""), len(match["optional"] or "")
    number = number.quantize(Decimal(1).scaleb(-least - optional), context=_EXACT)
    whole, point, places = f"{number:f}".partition(".")
    whole = whole.zfill(match["whole"].count("0"))
    if "," in match["whole"]:
        whole = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    sign = "-" if value < 0 and position == 0 and number else ""
    before, after = (re.sub(r'"([^"]*)"|\\(.)', r"\1\2", match[side]) for side in ("before", "after"))
    return f"{sign}{before}{whole}{point}{places[:least]}{places[least:].rstrip('0')}{after}".strip()
