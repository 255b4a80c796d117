"""An inventory file: a CSV with an `id` column and perhaps an `account` one, or a bare list."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

import leaseguard.providers.registry  # noqa: F401 - This loads the traits.
from leaseguard.model.account import MOST_INVENTORY_IDS
from leaseguard.model.errors import BadInput
from leaseguard.model.provider import ACCOUNTS, traits_of
from leaseguard_cli.files import read_text

MOST_BYTES = 10_000_000
_SEPARATORS = ",;\t|"
_ID_COLUMNS = (
    "id",
    "(pod|instance|rental)[ _-]?id|dseq",
)  # The first pattern that a file has wins.
_GROUPED = r"[0-9]{1,3}([,.' \u00a0\u202f][0-9]{3})+"
_ROUNDED = (
    r"[0-9]+([.,][0-9]+)?e[+-][0-9]+|[0-9]+[.,][0-9]+e[0-9]+|[1-9][0-9]{0,5}0{7,}|[0-9]{15}0+"
)

Providers = Mapping[str, str]  # This maps each account to its provider.
Row = tuple[int, str, str]  # A row has the line number, the id and the account.


def read_inventory(
    path: Path, providers: Providers, default: str | None = None
) -> dict[str, frozenset[str]]:
    text = read_text(path, MOST_BYTES)
    try:
        return parse_inventory(text, providers, default)
    except csv.Error as error:
        raise BadInput(f"{path}: is not valid CSV ({error}); check its quotes") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def parse_inventory(
    text: str, providers: Providers, default: str | None = None
) -> dict[str, frozenset[str]]:
    """Returns the ids of each account. An id with no account goes to `default`, if given."""
    ids: dict[str, set[str]] = {name: set() for name in providers}
    for count, (line, cell, account) in enumerate(_rows(text), start=1):
        if count > MOST_INVENTORY_IDS:
            raise BadInput(f"has over {MOST_INVENTORY_IDS:,} ids; list only those that should run")
        try:
            rental_id = _clean(cell)
            ids[_account_of(rental_id, account or default or "", providers)].add(rental_id)
        except BadInput as error:
            raise BadInput(f"line {line}: {cell[:40]!r} {error}") from None
    return {name: frozenset(found) for name, found in ids.items()}


def _rows(text: str) -> Iterator[Row]:
    lines = text.split("\n")[:50]  # A title may stand above the header.
    for column, (number, line), separator in product(_ID_COLUMNS, enumerate(lines), _SEPARATORS):
        header = [cell.strip().strip('"').lower() for cell in line.split(separator)]
        if any(re.fullmatch(column, cell) for cell in header):
            return _table(text, number, separator, column)
    return _bare_list(text)


def _table(text: str, header_line: int, separator: str, column: str) -> Iterator[Row]:
    body = io.StringIO(text.split("\n", header_line)[-1])
    rows = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    header = [re.sub(f"^({column})$", "id", cell.strip().lower()) for cell in next(rows)]
    if header.count("id") != 1:
        raise BadInput(f"line {header_line + 1}: needs exactly one column named id")
    for row in rows:
        line, cells = header_line + rows.line_num, [cell.strip() for cell in row]
        if len(header) == 1 and cells:
            cells = [separator.join(cells).strip(_SEPARATORS)]
        if any(cells[len(header) :]):
            raise BadInput(f"line {line}: has more cells than the header; put quotes around them")
        named = dict(zip(header, cells, strict=False))
        if named.get("id", "").lower() in ("", "id") or named["id"].startswith("#"):
            continue
        if not re.match(r"#(?![0-9])", cells[0]):  # "#1042" is an order's number, not a comment.
            yield line, named["id"], named.get("account", "")


def _bare_list(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), start=1):
        line = line.partition("#")[0].strip().strip(_SEPARATORS).strip().strip('"')
        whole = re.fullmatch(f"{_GROUPED}|[0-9]+[.,]0+|{_ROUNDED}", line, re.IGNORECASE)
        for cell in [line] if whole else re.split(rf"[{_SEPARATORS}\s]+", line):
            if cell:
                yield number, cell.strip('"'), ""


def _clean(cell: str) -> str:
    text = cell.lower().lstrip("'=").strip('"')
    if re.fullmatch(r"[0-9]+[.,]0{1,2}", text) or re.fullmatch(_GROUPED + r"[.,]0{1,2}", text):
        text = re.sub(r"[.,]0{1,2}$", "", text)
    if re.fullmatch(_GROUPED, text):
        text = re.sub(r"[^0-9]", "", text)
    if re.fullmatch(_ROUNDED, text):
        raise BadInput(
            "was rounded by a spreadsheet, so its last digits are lost; "
            "export the ids again with their column formatted as text"
        )
    # Plain words are refused, so that a title or an unknown header is not reported as lost.
    if not re.fullmatch(r"[0-9]{1,20}|(?=.*[0-9])[a-z0-9][a-z0-9_-]{3,63}|[a-z]{14}", text):
        raise BadInput("is not a rental id; give a header with an id column, or ids alone")
    return str(int(text)) if text.isdecimal() else text


def _account_of(rental_id: str, named: str, providers: Providers) -> str:
    is_number = rental_id.isdecimal()
    fitting = [
        name for name in providers if traits_of(providers[name]).has_numeric_ids == is_number
    ]
    if len(fitting) > 1 or named.lower() in map(str.lower, providers):
        fitting = [name for name in fitting if not named or name.lower() == named.lower()]
    if not fitting:
        alike = (
            each.traits for each in ACCOUNTS.values() if each.traits.has_numeric_ids == is_number
        )
        kind = " or ".join(f"{traits.title}'s {traits.id_noun}s" for traits in alike)
        raise BadInput(f"looks like one of {kind}, and fits none of the accounts")
    if len(fitting) > 1:
        raise BadInput(f"could belong to {' or '.join(fitting)}; add an account column")
    return fitting[0]
