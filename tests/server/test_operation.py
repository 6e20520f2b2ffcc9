import asyncio
import os
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import psutil
import pytest

import nextitem
from nextitem.model_file import version_of
from nextitem.server.batching import Batcher
from tests.server.running import Server, ids, plain, until

BODY = {"items": ["sku-3", "sku-11"]}


def request(body, path="/v1/recommend"):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=60)


def workers(server):
    return psutil.Process(server.process.pid).children()


def test_reloads_lose_no_request_and_a_bad_file_changes_nothing(model, model_file, events, saved):
    other, expected = nextitem.train(events, "covisit", progress=False), {}
    for each in (other, model):
        each.save(model_file)
        expected[version_of(model_file)] = [item.item_id for item in each.recommend(**BODY).items]
    good, done = model_file.read_bytes(), threading.Event()
    stock = saved([{"item_id": "sku-1", "on_sale": True}], "stock.csv")

    def load():
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            answers = []
            while not done.wait(0.003):
                answers.append(client.post("/v1/recommend", json=BODY).raise_for_status().json())
            return answers

    with Server(model_file) as server, ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            for each in (other, model) * 2:
                server.change(lambda each=each: each.save(model_file))
            for spoil in (
                lambda: model_file.write_bytes(good[:-9]),
                model_file.unlink,
            ):  # the first in place, as cp does
                assert str(model_file) in server.change(spoil, "The new file was refused")["cause"]
                assert plain(server.ask(**BODY)) == model.recommend(**BODY).to_dict()
            server.change(lambda: model_file.write_bytes(good))
        finally:
            done.set()
        answers = [answer for each in loads for answer in each.result()]
        assert {answer["model_version"] for answer in answers} == set(expected)
        assert all(ids(answer) == expected[answer["model_version"]] for answer in answers)
        assert server.metric('nextitem_reloads_total{outcome="refused"}') == 2
        mapped = [{area.path for area in worker.memory_maps() if ".nxt" in area.path} for worker in workers(server)]
        assert mapped[0] & mapped[1]
        assert max(map(len, mapped)) <= 2

    with Server(model_file, "--catalogue", stock) as server:
        assert ids(server.ask(where={"on_sale": True})) == ["sku-1"]
        server.change(lambda: stock.write_text("item_id,on_sale\nsku-1,no\nsku-2,yes\n"))
        assert ids(server.ask(where={"on_sale": True})) == ["sku-2"]


def test_it_sheds_load_replaces_a_dead_worker_and_stops_cleanly(model_file):
    with Server(model_file, "--queue-depth", 8, "--workers", 1) as server:
        server.ask(**BODY)
        [worker], callers = workers(server), [connect(server) for _ in range(100)]
        for caller in callers:  # so that the worker has accepted them all
            caller.sendall(request("{}"))
            caller.recv(2**16)
            time.sleep(0.001)
        time.sleep(0.1)
        worker.suspend()
        for caller in callers:
            caller.setblocking(False)
            with pytest.raises(BlockingIOError):  # noqa: PT012
                while caller.recv(2**16):
                    pass
            caller.settimeout(60)
            caller.sendall(request('{"items": ["sku-3"]}'))
        worker.resume()
        statuses = Counter(caller.recv(12)[9:] for caller in callers)
        assert statuses.keys() == {b"200", b"503"}
        assert statuses[b"200"] >= 8
        assert server.ask(**BODY)["items"]

        server.change(worker.kill, "A worker ended")
        assert server.ask(**BODY)["items"]

        slow, whole = connect(server), request('{"k": 1}')
        slow.sendall(whole[:-3])
        server.ask(**BODY)
        server.process.terminate()
        time.sleep(0.5)
        slow.sendall(whole[-3:])
        assert slow.recv(12) == b"HTTP/1.1 200"
        assert server.process.wait(30) == 0
        assert server.said()[-1]["message"] == "Stopped."
        for caller in (*callers, slow):
            caller.close()


def test_workers_end_with_a_killed_supervisor(model_file):
    with Server(model_file) as server:
        server.ask(**BODY)
        orphans = workers(server)
        os.kill(server.process.pid, signal.SIGKILL)

        def has_ended(worker):
            try:
                return worker.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert until(lambda: all(map(has_ended, orphans)))


def test_a_request_that_fails_spares_the_rest_of_its_batch(model):
    good = model.question(["sku-3"], 5, model.rules())
    bad = good._replace(rules=replace(good.rules, shape="broken"))

    async def ask():
        batcher = Batcher()
        return await asyncio.gather(*(batcher.ask(model, each) for each in (good, bad, good)), return_exceptions=True)

    first, failure, last = asyncio.run(ask())
    assert first == last == model.recommend(["sku-3"], 5)
    assert isinstance(failure, AttributeError)
