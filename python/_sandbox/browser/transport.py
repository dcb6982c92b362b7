"""Takes the place of Playwright's pipe to its driver.

It outlives a driver. When one is lost, its browsers close with the reason, and the next launch starts another.
"""

import asyncio
from typing import Any

from playwright._impl.errors import Error
from playwright._impl.transport import Transport
from playwright._impl.utils.tasks import wait_for_next_task

from .link import LARGEST_BATCH, Link, Lost, Message

# These are made when a driver starts, so each has its like in the next one.
_LASTING = {"Root", "Playwright", "BrowserType", "LocalUtils", "Android", "Electron"}
# With these a script can begin again.
_BEGINNINGS = {"launch", "newRequest"}


class BrokerTransport(Transport):
    # Set by the client, before `connect`.
    connection: Any

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._link: Link | None = None
        self._pump: asyncio.Task[None] | None = None
        self._stopped = loop.create_future()
        # Unanswered beginnings, by id. They are made again if their driver turns out to be lost.
        self._beginnings: dict[str, Message] = {}
        self._wanted = asyncio.Event()
        # Why each object of a lost driver is closed.
        self._lost: dict[str, str] = {}

    async def connect(self) -> None:
        try:
            self._link = await Link.open()
        except Lost as reason:
            raise Error(f"Playwright cannot start: {reason}") from None

    async def run(self) -> None:
        self._pump = asyncio.current_task()
        try:
            while not self._stopped.done():
                await self._serve()
        except asyncio.CancelledError:
            if not self._stopped.done():
                raise
        finally:
            self.request_stop()

    def request_stop(self) -> None:
        if not self._stopped.done():
            self._stopped.set_result(None)
            if self._link:
                self._link.close()
            if self._pump and self._pump is not asyncio.current_task(self._loop):
                self._pump.cancel()

    async def wait_until_stopped(self) -> None:
        await asyncio.shield(self._stopped)

    def send(self, message: Message) -> None:
        method, guid = message["method"], message["guid"]
        if method == "__waitInfo__" or self._stopped.done():
            return
        line = self.serialize_message(message)
        if len(line) > LARGEST_BATCH:
            raise Error(f"a call may carry {LARGEST_BATCH >> 20} MiB; to upload more, pass a file's path")
        if method in _BEGINNINGS:
            self._beginnings[message["id"]] = message
            self._wanted.set()
        if self._link and guid not in self._lost:
            self._link.send(line)
        elif "id" in message and method not in _BEGINNINGS:
            self._loop.call_soon(self._fail, message["id"], self._lost.get(guid, "The browser is closed"))

    async def _serve(self) -> None:
        """For the life of one driver."""
        # A beginning that a new driver does not survive is not made again.
        retried: list[str] = []
        try:
            if (link := self._link) is None:
                while not self._beginnings:
                    self._wanted.clear()
                    await self._wanted.wait()
                retried = list(self._beginnings)
                link = await self._restart()
            while True:
                message = await link.receive()
                self._beginnings.pop(message.get("id", ""), None)
                self.on_message(message)
                await wait_for_next_task()
        except Lost as reason:
            for call in retried:
                self._beginnings.pop(call, None)
            self._close_all(f"{str(reason)[:1].upper()}{str(reason)[1:]}. Launch the browser again")

    async def _restart(self) -> Link:
        """Starts a driver, and gives the lasting objects the names that it has for them."""
        link, objects = await Link.open(), self.connection._objects
        old = {(it._type, it._initializer.get("name")): it for it in objects.values() if it._type in _LASTING}
        renamed = {}
        try:
            greeting = {"id": "restart", "guid": "", "method": "initialize", "params": {"sdkLanguage": "python"}}
            link.send(self.serialize_message(greeting))
            while "id" not in (message := await link.receive()):
                made = message["params"]
                if twin := old.get((made.get("type"), (made.get("initializer") or {}).get("name"))):
                    renamed[twin._guid] = made["guid"]
        except BaseException:
            link.close()
            raise
        for before, after in renamed.items():
            objects[after] = objects.pop(before)
            objects[after]._guid = after
        self._link = link
        for call in self._beginnings.values():
            call["guid"] = renamed[call["guid"]]
            link.send(self.serialize_message(call))
        return link

    def _close_all(self, reason: str) -> None:
        """Tells the client what a driver would on closing everything."""
        if self._link:
            self._link.close()
        self._link = None
        gone = [it for it in self.connection._objects.values() if it._type not in _LASTING]
        self._lost.update((it._guid, reason) for it in gone)
        for call in list(self.connection._callbacks.keys() - self._beginnings.keys()):
            self._fail(call, reason)
        for kind in ("Page", "BrowserContext", "Browser"):
            for it in gone:
                if it._type == kind:
                    it._close_reason = reason
                    self.on_message({"guid": it._guid, "method": "close", "params": {}})
        for it in gone:
            it._dispose(None)

    def _fail(self, call: str, reason: str) -> None:
        if call in self.connection._callbacks:
            self.on_message({"id": call, "error": {"error": {"name": "TargetClosedError", "message": reason}}})
