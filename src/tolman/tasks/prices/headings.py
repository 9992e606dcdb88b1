"""What the columns of price files are called."""

import re
import unicodedata
from collections.abc import Sequence

from tolman.errors import EnvError

# For each role, the plain forms of its headings. The earlier wins where a file has several.
_CLOCKS = "time uhrzeit zeit heure hora ora"
_ROLES = {
    "date": "datetime date tradedate tradingdate observationdate datum fecha data dtyyyymmdd "
    f"timestamp opentime timeopen gmttime localtime unix day tag jour {_CLOCKS}",
    "clock": _CLOCKS,
    "ticker": "ticker tickers symbol symbols isin instrument",
    "adjusted": "adjclose adjustedclose closeadj adjusted",
    "close": "close closing closelast schluss schlusskurs cloture fermeture cierre chiusura "
    "fechamento slot slotkoers zamkniecie last zuletzt letzter dernier ultimo settle settlement "
    "nav price kurs cours precio prezzo c",
    "open": "open opening eroffnung eroeffnung eroffnungskurs eroffn erster ouverture ouv apertura "
    "abertura otwarcie o",
    "high": "high hoch tageshoch hochst hochstkurs haut plushaut maximo massimo maxima najwyzszy "
    "max h",
    "low": "low tief tagestief tiefst tiefstkurs bas plusbas minimo minima najnizszy min l",
    "volume": "volume vol volumen",
}
_HEADINGS = {role: headings.split() for role, headings in _ROLES.items()}
_UNITS = re.compile(r"\(.*\)|\[.*\]|^[A-Z]+\.(?=[A-Z][a-z])")  # Close (USD), AAPL.Close
_FILLERS = {"in", "de", "usd", "eur", "gbp", "chf", "jpy", "utc"}


def plain(heading: str) -> str:
    letters = unicodedata.normalize("NFKD", _UNITS.sub("", heading)).encode("ascii", "ignore")
    words = [
        word for word in re.findall("[a-z]+", letters.decode().lower()) if word not in _FILLERS
    ]
    return "".join(words).removesuffix("price") or "".join(words)


def roles_of(heading: str) -> set[str]:
    name = plain(heading)
    return {role for role, headings in _HEADINGS.items() if name in headings}


def find_column(role: str, headings: Sequence[str], line: int) -> int | None:
    names = [plain(heading) for heading in headings]
    for name in (name for name in _HEADINGS[role] if name in names):
        if names.count(name) > 1:
            rivals = ", ".join(heading for heading in headings if plain(heading) == name)
            raise EnvError(f"line {line} has more than one {role} column: {rivals}. Keep one.")
        return names.index(name)
    return None
