"""Local time, `zoneinfo` and dateutil all use the one database that the binary embeds."""

AGREEMENT = """
import os, time, zoneinfo
from datetime import UTC, datetime
from dateutil import tz
moments = [datetime(year, month, 15, tzinfo=UTC) for year in (1975, 2005, 2025, 2030) for month in (1, 7)]
different = set()
for name in (names := zoneinfo.available_timezones()):
    os.environ["TZ"] = name; time.tzset()
    zones = None, zoneinfo.ZoneInfo(name), tz.gettz(name)
    different |= {name for moment in moments if len({moment.astimezone(zone).utcoffset() for zone in zones}) > 1}
len(names) > 590, different
"""
OFFSET = "from dateutil import tz; import datetime; str(tz.gettz({!r}).utcoffset(datetime.datetime(2025, 7, 1)))"


def test_all_readers_agree_on_every_zone(client):
    assert client.ok(AGREEMENT, timeout_ms=200_000) == "(True, set())"


def test_an_unknown_zone_is_not_found(client):
    assert "ZoneInfoNotFoundError" in client.run("import zoneinfo; zoneinfo.ZoneInfo('America/Nowhere')")
    assert client.ok("from dateutil import tz; print(tz.gettz('America/Nowhere'), tz.gettz('Asia'))") == "None None\n"


def test_other_zones_are_found_after_a_restart(desktop):
    server = desktop()
    assert server.stdio.ok(OFFSET.format("America/Asuncion")) == "'-1 day, 21:00:00'"
    server.end_input()
    assert desktop().stdio.ok(OFFSET.format("America/Coyhaique")) == "'-1 day, 21:00:00'"
