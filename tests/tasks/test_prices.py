"""Price files as people export them give the same bars as a clean one, or a clear error."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tolman
from tolman.tasks.prices import read_prices

DAYS = [datetime(2024, 2, 26) + timedelta(days) for days in (0, 1, 2, 3, 4, 7, 8)]
CLOSE = np.array([998.5, 1001.25, 1234.5, 1200, 999.75, 1010.1, 1020.2])
BARS = CLOSE[:, None] + [-1, 2.5, -3.25, 0]
HEADER = "Date,Open,High,Low,Close"
ISO = "{:%Y-%m-%d}".format


def rows(date=ISO, price="{:.2f}".format, delimiter=",", form="{}", days=DAYS):
    cells = ([date(day), *map(price, bar)] for day, bar in zip(days, BARS, strict=True))
    return [form.format(delimiter.join(each), *each) for each in cells]


def german(price):
    return f"{price:,.2f}".translate(str.maketrans(",.", ".,"))


def french(price):
    return german(price).replace(".", "\N{NO-BREAK SPACE}") + " €"


@pytest.fixture
def read(tmp_path):
    def read(lines, encoding="utf-8", end="\n", **options):
        file = tmp_path / "prices.csv"
        file.write_bytes(end.join(lines).encode(encoding))
        return read_prices(file, **options)

    return read


EXPORTS = {
    "clean": [HEADER, *rows()],
    "any case and order": [
        " close , LOW,Volume,date,high,oPEN",
        *rows(form="{5}, {4},9,{1},{3},{2}"),
    ],
    "Yahoo": [
        f"{HEADER},Adj Close,Volume",
        "2024-02-25,null,null,null,null,null,null",
        *rows(form="{0},{5},1200"),
    ],
    "yfinance": [
        "Price,Close,High,Low,Open,Volume",
        "Ticker,ACME,ACME,ACME,ACME,ACME",
        "Date,,,,,",
        *rows(form="{1},{5},{3},{4},{2},9"),
    ],
    "Nasdaq": [
        "Date,Close/Last,Volume,Open,High,Low",
        *rows("{:%m/%d/%Y}".format, '"${:,.2f}"'.format, form="{1},{5},N/A,{2},{3},{4}")[::-1],
    ],
    "MetaTrader": [
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>",
        *rows("{:%Y.%m.%d\t%H:%M:%S}".format, delimiter="\t", form="{}\t9"),
    ],
    "Stooq": [
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        *rows("{:%Y%m%d,%H%M%S}".format, form="ACME.US,D,{},9,0"),
    ],
    "investing.com": [
        '\N{BYTE ORDER MARK}"Date","Price","Open","High","Low","Vol.","Change %"',
        *rows('"{:%b %d, %Y}"'.format, '"{:,.2f}"'.format, form='{1},{5},{2},{3},{4},"1.2M","1%"'),
        '"Highest:1,237.00","Lowest:995.25","Average:1,066.33"',
    ],
    "Binance": [
        "Open time,Open,High,Low,Close,Close time",
        *rows(lambda day: f"{day.replace(tzinfo=UTC).timestamp() * 1000:.0f}", form="{},1"),
    ],
    "a pandas index": [f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(rows()))],
    "titles, gaps and notes": [
        '"ACME" prices: open, high, low',
        "Date,2024-03-06",
        "",
        HEADER,
        *rows()[:3],
        ",,,,",
        "",
        HEADER,
        *rows()[3:],
        "Average,1065,1068,1063,1066",
        "7 rows. Source: a broker, 2024",
    ],
    "shuffled, with a row twice": [HEADER, *(rows()[i] for i in (3, 0, 6, 2, 3, 1, 5, 4))],
    "a delimiter at each end of line": [HEADER, *rows(form="{},")],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export(read, name):
    prices = read(EXPORTS[name])
    assert_allclose(prices.bars, BARS)
    assert prices.times.tolist() == DAYS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("header", "date", "price"),
    [
        ("Datum;Eröffnung;Hoch;Tief;Schlusskurs", "{:%d.%m.%y}".format, german),
        ("Date;Ouverture;Plus haut;Plus bas;Clôture (€)", "{:%d/%m/%Y}".format, french),
    ],
)
def test_a_european_spreadsheet(read, header, date, price, encoding):
    prices = read(["sep=;", "Börse;;;;", header, *rows(date, price, ";")], encoding, "\r\n")
    assert_allclose(prices.bars, BARS)
    assert prices.times.tolist() == DAYS


@pytest.mark.parametrize(
    "date",
    [
        *(
            f"{{:{spelling}}}".format
            for spelling in (
                "%d-%b-%y",
                "%A %d %B %Y",
                "%a %d/%m/%Y",
                "%m/%d/%y 12:00 AM",
                "%y-%m-%d",
                "%d%m%Y",
                "%Y/%m/%d",
                "%Y-%m-%dT00:00:00.000Z",
                "%Y-%m-%d 00:00 EST",
                "%d.%m.%Y 01:00:00.000 GMT+0100",
            )
        ),
        lambda day: f"{day.day}. {'Februar' if day.month == 2 else 'März'} 2024",
        lambda day: f"{day.replace(tzinfo=UTC).timestamp():.0f}",
        lambda day: f"{(day - datetime(1899, 12, 30)).days}",
    ],
    ids=lambda date: date(DAYS[0]),
)
def test_a_spelling_of_dates(read, date):
    assert read([HEADER, *rows(date)[::-1]]).times.tolist() == DAYS


def test_intraday_bars_keep_their_order_when_the_clocks_go_back(read):
    moments = [datetime(2024, 11, 3, 4, 30) + timedelta(minutes=30 * i) for i in range(7)]

    def local(moment):
        zone = timezone(timedelta(hours=-4 if moment.hour < 6 else -5))
        return str(moment.replace(tzinfo=UTC).astimezone(zone))

    assert read([HEADER, *rows(local, days=moments)]).times.tolist() == moments
    apart = rows(lambda moment: f"{moment:%Y%m%d},{moment.hour}{moment:%M}", days=moments)
    assert read(["Date,Time,Open,High,Low,Close", *apart]).times.tolist() == moments


def test_years_of_two_digits_span_the_century(read):
    times = read(["Date,Close", "31-Dec-70,1", "31-Dec-99,2", "3-Jan-00,3"]).times
    assert [time.year for time in times.tolist()] == [1970, 1999, 2000]


def test_the_adjusted_close_scales_the_whole_bar(read):
    lines = [f"{HEADER},Adj. Close*", "2024-01-02,98,104,96,100,50", "2024-01-03,0,52,,51,51"]
    assert_array_equal(read(lines).bars, [[49, 52, 48, 50], [51, 52, 51, 51]])
    assert_array_equal(read(lines, column="close").bars[0], [98, 104, 96, 100])


@pytest.mark.parametrize("header", ["Date,Close", "observation_date,SP500", "Päivä,Last price"])
def test_closes_alone(read, header):
    bars = read([header, "2024-02-25,.", *rows(form="{1},{5}")]).bars
    assert_allclose(bars, np.tile(CLOSE[:, None], 4))


def test_three_decimals_are_not_taken_for_thousands(read):
    lines = ["Date;Close", "2024-01-02;1,234", "2024-01-03;1,240"]
    assert_array_equal(read(lines).bars[:, 3], [1.234, 1.24])


@pytest.mark.parametrize(
    ("lines", "message", "option", "closes"),
    [
        (
            ["Date,Close", "01/01/2024,1", "01/02/2024,2", "02/01/2024,3"],
            "line 3 has the date '01/02/2024'.*date_order=dmy or .*date_order=mdy",
            {"date_order": "dmy"},
            [1, 3, 2],
        ),
        (
            ["Date;Close", "2024-01-02;998", "2024-01-03;1.002"],
            "line 3 has the price '1.002'.*decimal=,",
            {"decimal": ","},
            [998, 1002],
        ),
        (
            ["Symbol,Date,Close", "A,2024-01-02,1", "B,2024-01-02,2", "B,2024-01-03,3"],
            "line 3 brings a second ticker: the file has A, B.*ticker=A",
            {"ticker": "b"},
            [2, 3],
        ),
        (
            ["Price,Close,Close", "Ticker,A,B", "Date,,", "2024-01-02,1,2"],
            "line 2 brings a second ticker",
            {"ticker": "B"},
            [2],
        ),
        (
            ["# Two shares", "Date,A,B", "2024-01-02,1,", "2024-01-03,2,3"],
            "line 2 names no Close column.*A, B.*column=NAME",
            {"column": "B"},
            [3],
        ),
    ],
    ids=["date_order", "decimal", "ticker", "ticker of yfinance", "column"],
)
def test_an_ambiguity_names_the_argument_that_settles_it(read, lines, message, option, closes):
    with pytest.raises(tolman.EnvError, match=message):
        read(lines)
    assert_array_equal(read(lines, **option).bars[:, 3], closes)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-02-30,1,1,1,1", "line 4 has the date '2024-02-30'"),
        ("yesterday,1,1,1,1", "line 4 has the date 'yesterday'"),
        (",1,1,1,1", "line 4 has the date ''"),
        ("Jan 5,1,1,1,1", "line 4 has the date 'Jan 5'"),
        ("09:30 01/02/2024,1,1,1,1", "line 4 has the date '09:30 01/02/2024'"),
        ("2024-02-26,1,1,1,1", "line 4 repeats the date '2024-02-26' of line 2"),
        ("2024-01-05,1,1,1,0", "line 4 has the price '0'.*positive"),
        ("2024-01-05,1,1,-1,1", "line 4 has the price '-1'.*positive"),
        ("2024-01-05,1,1,1,1e999", "line 4 has the price '1e999'"),
        ("2024-01-05,1,1,1,1.2M", "line 4 has the price '1.2M', which is not a number"),
        ('2024-01-05,1,1,1,"1,5"', "line 4 has the price '1,5', with a decimal comma, but line 2"),
        ("2024-01-05,1,1,1,1,234.5", "line 4 has 6 cells, but the header has 5"),
        ('2024-01-05,1,1,1,"1', "line 4 is not valid CSV"),
    ],
)
def test_a_bad_row_is_named(read, row, message):
    with pytest.raises(tolman.EnvError, match=rf"prices\.csv: {message}"):
        read([HEADER, *rows()[:2], row, *rows()[2:]])


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([], {}, "empty"),
        ([HEADER], {}, "no prices below the header"),
        (rows(), {}, "neither line 1 nor a later one is a header"),
        (["Close", "1.5", "2.5"], {}, "names no date column"),
        (["Date,Open", "2024-01-02,1"], {}, "names no Close column"),
        (["Date,Close,close", "2024-01-02,1,2"], {}, "more than one close column"),
        (["Date,Close,Volume", "2024-01-02,1,9", "2024-01-03,9"], {}, "line 3 has 2 cells"),
        (["Date,Close", "13/01/2024,1", "01/14/2024,2"], {}, "line 3 .* order dmy"),
        (["Date,Close", "20240102,1", "20240103,2", "2024014,3"], {}, "line 4 has the date"),
        (EXPORTS["Nasdaq"], {"date_order": "dmy"}, "line 5 has the date '02/29/2024'"),
        (EXPORTS["clean"], {"date_order": "us"}, "date_order must be one of"),
        (EXPORTS["clean"], {"decimal": ","}, "does not fit decimal=,"),
        (EXPORTS["clean"], {"column": "Bid"}, "no column 'Bid'"),
        (EXPORTS["clean"], {"ticker": "A"}, "no ticker column"),
        (EXPORTS["Stooq"], {"ticker": "A"}, "no ticker 'A', only ACME.US"),
    ],
)
def test_a_bad_file_or_argument_is_named(read, lines, options, message):
    with pytest.raises(tolman.EnvError, match=message):
        read(lines, **options)


def test_what_is_not_a_text_file_is_named(tmp_path):
    file = tmp_path / "prices.xlsx"
    with pytest.raises(tolman.EnvError, match=r"Cannot read the prices in .*prices\.xlsx"):
        read_prices(file)
    file.write_bytes(b"PK\x03\x04" + bytes(range(256)))
    with pytest.raises(tolman.EnvError, match="Save the prices as CSV"):
        read_prices(file)


@pytest.mark.parametrize(
    "dates",
    [
        ["23-Jan-30", "23-Jan-31", "23-Feb-01"],
        ["01-Feb-24", "02-Feb-24", "05-Feb-24"],
        ["12292023", "1022024", "1032024"],
        ["291223", "20124", "30124"],
        ["30-Déc-2023", "1-Févr-2024", "2-Août-2024"],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_rows_in_sequence_keep_their_order(read, dates, encoding):
    lines = [f"{date},{price}" for price, date in enumerate(dates, 1)]
    for body in (lines, lines[::-1]):
        assert read(["Date,Close", *body], encoding).bars[:, 3].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Date,Close", "1/11/2023,1", "1/12/2023,2", "13/01/2023,3"], "were swapped"),
        (["Date,Close,Note", "2024-01-02,998.5,", "2024-01-03,1,002.5,"], "line 3 has 4 cells"),
        (["Date,Close,Note", "2024-01-02,1,001.5,", "2024-01-03,1,102.5,"], "line 2 has 4 cells"),
        (["Date,Close,Note", "2024-01-02,998.5,", "2024-01-03,1,002.5"], "line 3 .* far below"),
        (["Date,Close,Note", "2024-01-02,1,250,", "2024-01-03,1,310,"], "line 2 has 4 cells"),
        ([f"{HEADER},Note", "2024-01-03,995.5,1,002.5,990.5,998.5,"], "line 2 .* far below"),
    ],
)
def test_a_reading_that_makes_no_sense_is_refused(read, lines, message):
    with pytest.raises(tolman.EnvError, match=message):
        read(lines)


def test_rows_without_an_adjusted_close_are_kept(read):
    lines = ["Date,Close,Adj Close", "2024-01-02,10,", "2024-01-03,12,6", "2024-01-04,14,"]
    assert read(lines).bars[:, 3].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "lines",
    [
        ["Symbol,Date,Open,High,Low,Last,Volume", "A,2024-03-08,1,2,1,2,9", "", *EXPORTS["clean"]],
        [HEADER, "2024-03-08,990,999,980,995", "", *EXPORTS["clean"]],
        rows("{:%Y.%m.%d,%H:%M}".format, form="{},9"),
        rows("{:%Y.%m.%d %H:%M}".format, delimiter="\t", form="{}\t9\t0"),
    ],
    ids=["a summary", "a summary like the table", "MetaTrader 4", "MetaTrader 5"],
)
def test_the_table_is_found(read, lines):
    assert_allclose(read(lines).bars, BARS)


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (["Date,Close", "2022-04-30,78.3", "2022-05-31,0.00012"], None),
        (["Time,Close", "0,1", "140400,2", "280800,3"], None),
        (["Date,Time,Close", *(f"2024-01-02,{h}:00,1" for h in (11, 12, 1, 2))], "both ways"),
        (["Date,Close,Last", "2024-01-02,1,1", "2024-01-03,,2", "2024-01-04,,3"], "Only 1 of 3"),
    ],
)
def test_what_may_be_right_is_read_and_what_is_doubtful_told_of(read, lines, warning, caplog):
    read(lines)
    assert [warning in text for text in caplog.messages] == [True] * bool(warning)
