"""Replaces Playwright's pipe to its driver with a connection through the server. adapters.py installs the transport.

The transport outlives a driver. When a driver is lost, its browsers close with the reason, and the next launch starts
another driver.
"""

import asyncio
from typing import Any

from playwright._impl.errors import Error
from playwright._impl.transport import Transport
from playwright._impl.utils.tasks import wait_for_next_task

from .link import MAX_BATCH_BYTES, DriverConnection, DriverLost, Message

# Every driver creates objects of these types as it starts, so each object has a counterpart in the next driver.
_STARTUP_OBJECT_TYPES = {"Root", "Playwright", "BrowserType", "LocalUtils", "Android", "Electron"}
# The calls with which a script can start over after its driver is lost. This file calls both of them launches.
_LAUNCH_METHODS = {"launch", "newRequest"}


class BrokerTransport(Transport):
    """Playwright's `Transport`, carried by requests to the broker (the server's handler of a guest's requests)."""

    # Playwright's `Connection`. `adapters.adapt_client` sets this before `connect` is called.
    connection: Any

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._driver: DriverConnection | None = None
        self._receive_task: asyncio.Task[None] | None = None
        self._stopped = loop.create_future()
        # Unanswered launches, by call id. They are sent again if their driver turns out to be lost.
        self._pending_launches: dict[str, Message] = {}
        self._launch_requested = asyncio.Event()
        # By guid: why each object of a lost driver is closed.
        self._close_reasons: dict[str, str] = {}

    async def connect(self) -> None:
        try:
            self._driver = await DriverConnection.open()
        except DriverLost as reason:
            raise Error(f"Playwright cannot start: {reason}") from None

    async def run(self) -> None:
        self._receive_task = asyncio.current_task()
        try:
            while not self._stopped.done():
                await self._receive_from_driver()
        except asyncio.CancelledError:
            if not self._stopped.done():
                raise
        finally:
            self.request_stop()

    def request_stop(self) -> None:
        if not self._stopped.done():
            self._stopped.set_result(None)
            if self._driver:
                self._driver.close()
            if self._receive_task and self._receive_task is not asyncio.current_task(self._loop):
                self._receive_task.cancel()

    async def wait_until_stopped(self) -> None:
        await asyncio.shield(self._stopped)

    def send(self, message: Message) -> None:
        method, guid = message["method"], message["guid"]
        if method == "__waitInfo__" or self._stopped.done():
            return
        line = self.serialize_message(message)
        if len(line) > MAX_BATCH_BYTES:
            raise Error(f"a call may carry {MAX_BATCH_BYTES >> 20} MiB; to upload more, pass a file's path")
        if method in _LAUNCH_METHODS:
            self._pending_launches[message["id"]] = message
            self._launch_requested.set()
        if self._driver and guid not in self._close_reasons:
            self._driver.send(line)
        elif "id" in message and method not in _LAUNCH_METHODS:
            self._loop.call_soon(self._fail_call, message["id"], self._close_reasons.get(guid, "The browser is closed"))

    async def _receive_from_driver(self) -> None:
        """Passes one driver's messages to the client until that driver is lost.

        If there is no driver, first waits for a launch and starts one.
        """
        # A launch is retried only once: it fails if the new driver is lost too.
        retried: list[str] = []
        try:
            if (driver := self._driver) is None:
                while not self._pending_launches:
                    self._launch_requested.clear()
                    await self._launch_requested.wait()
                retried = list(self._pending_launches)
                driver = await self._restart_driver()
            while True:
                message = await driver.receive()
                self._pending_launches.pop(message.get("id", ""), None)
                self.on_message(message)
                await wait_for_next_task()
        except DriverLost as reason:
            for call_id in retried:
                self._pending_launches.pop(call_id, None)
            self._close_all(f"{str(reason)[:1].upper()}{str(reason)[1:]}. Launch the browser again")

    async def _restart_driver(self) -> DriverConnection:
        """Starts a driver, gives the startup objects that driver's guids, and resends the pending launches."""
        driver, objects = await DriverConnection.open(), self.connection._objects
        startup_objects = {
            (item._type, item._initializer.get("name")): item
            for item in objects.values()
            if item._type in _STARTUP_OBJECT_TYPES
        }
        new_guids = {}
        try:
            initialize = {"id": "restart", "guid": "", "method": "initialize", "params": {"sdkLanguage": "python"}}
            driver.send(self.serialize_message(initialize))
            while "id" not in (message := await driver.receive()):
                params = message["params"]
                type_and_name = params.get("type"), (params.get("initializer") or {}).get("name")
                if counterpart := startup_objects.get(type_and_name):
                    new_guids[counterpart._guid] = params["guid"]
        except BaseException:
            driver.close()
            raise
        for old_guid, new_guid in new_guids.items():
            objects[new_guid] = objects.pop(old_guid)
            objects[new_guid]._guid = new_guid
        self._driver = driver
        for call in self._pending_launches.values():
            call["guid"] = new_guids[call["guid"]]
            driver.send(self.serialize_message(call))
        return driver

    def _close_all(self, reason: str) -> None:
        """Sends the client the errors and events that a driver would send on closing everything."""
        if self._driver:
            self._driver.close()
        self._driver = None
        lost_objects = [item for item in self.connection._objects.values() if item._type not in _STARTUP_OBJECT_TYPES]
        self._close_reasons.update((item._guid, reason) for item in lost_objects)
        for call_id in list(self.connection._callbacks.keys() - self._pending_launches.keys()):
            self._fail_call(call_id, reason)
        for kind in ("Page", "BrowserContext", "Browser"):
            for item in lost_objects:
                if item._type == kind:
                    item._close_reason = reason
                    self.on_message({"guid": item._guid, "method": "close", "params": {}})
        for item in lost_objects:
            item._dispose(None)

    def _fail_call(self, call_id: str, reason: str) -> None:
        if call_id in self.connection._callbacks:
            self.on_message({"id": call_id, "error": {"error": {"name": "TargetClosedError", "message": reason}}})
