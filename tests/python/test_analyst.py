"""A whole analysis through the official client, with the index and then without."""

import asyncio
import base64
import io
import random

import openpyxl
import pytest
from harness import BINARY, command, environment
from harness.manual import examples
from harness.packages import SOURCE, cache_without_packages
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from PIL import Image

REGIONS = {"n": "北海道", "s": "서울", "e": "Zürich", "w": "上海"}
CELLS = [
    """
import pandas as pd
sales = pd.read_csv("/mnt/in/sales.csv").merge(pd.read_excel("/mnt/in/regions.xlsx"), on="code")
totals = sales.groupby("region")["cents"].sum()
totals.to_frame()""",
    """
from sklearn.linear_model import LinearRegression
model = LinearRegression().fit(sales[["units"]], sales["cents"])
print(round(model.coef_[0]))
from sklearn.cluster import KMeans
KMeans(2).fit(sales[["units"]][:100]);""",
    """
import seaborn as sns
sns.set_theme()
sns.scatterplot(sales.sample(500, random_state=0), x="units", y="cents", hue="region").set_title("地域別の売上");""",
    'totals.to_excel("/mnt/data/totals.xlsx")',
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, full):
    """A folder with a CSV (of 100 MB with --full) and a workbook, and the totals that they should give."""
    folder, rng = tmp_path_factory.mktemp("in"), random.Random(0)
    rows = [(rng.choice("nsew"), units := rng.randrange(100), units * 250 + rng.randrange(2000)) for _ in range(10_000)]
    block = "".join(
        "{},{},{},2025-01-01T00:00:00,{},order {}\n".format(*row, rng.random(), rng.random()) for row in rows
    )
    repeats = (100_000_000 if full else 5_000_000) // len(block) + 1
    (folder / "sales.csv").write_text("code,units,cents,time,weight,remark\n" + block * repeats)
    book = openpyxl.Workbook()
    for row in [("code", "region"), *REGIONS.items()]:
        book.active.append(row)
    book.save(folder / "regions.xlsx")
    return folder, {name: repeats * sum(row[2] for row in rows if row[0] == code) for code, name in REGIONS.items()}


async def analyse(flags):
    server = StdioServerParameters(command=str(BINARY), args=list(map(str, flags)), env=environment())
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        return [await session.call_tool("run_python", {"code": code, "timeout_ms": 240_000}) for code in CELLS]


@pytest.mark.parametrize("offline", [False, True], ids=["online", "offline after fetch"])
@pytest.mark.subset(keep=lambda offline: offline)
def test_an_analysis(inputs, tmp_path, offline):
    folder, totals = inputs
    flags = [*SOURCE]
    if offline:
        cache = ["--cache-dir", cache_without_packages(tmp_path / "cache", compiled=True)]
        fetch, serve = (line.split()[1:] for line in examples("docs/python.md", "sh")[0].splitlines())
        fetched = command(*fetch, *SOURCE, *cache)
        assert fetched.returncode == 0, fetched.stderr
        (tmp_path / "empty").mkdir()
        flags = [*serve, "--package-base-url", tmp_path / "empty", *cache]
    results = asyncio.run(analyse([*flags, "-v", f"{folder}:/mnt/in:ro", "--data-dir", tmp_path / "out"]))

    table, slope, plot, saved = texts = [result.content[0].text for result in results]
    assert not any(result.is_error for result in results) and "[stderr]" not in str(texts), texts
    assert "[" not in table
    assert all(f"{name} {total}" in " ".join(table.split()) for name, total in totals.items()), table
    assert (slope, plot) == ("250\n", "[1 picture(s)]")
    picture = Image.open(io.BytesIO(base64.b64decode(results[2].content[1].data)))
    picture.save(tmp_path / "plot.png")
    assert len(picture.getcolors(1 << 24)) > 100
    assert "/mnt/data/totals.xlsx" in saved
    assert dict(list(openpyxl.load_workbook(tmp_path / "out/totals.xlsx").active.values)[1:]) == totals
