import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from nextitem.model_file import version_of
from tests.server.running import Server, ids, plain

JSON = {"content-type": "application/json"}
REQUESTS = [
    {"items": ["sku-3", "sku-11"]},
    {"items": ["sku-3", "é/ü 商品", 17850], "k": 1000, "user": "u7", "exclude_seen": True},
    {"items": [], "k": 3},
    {},
    {"items": ["sku-3"], "allow": []},
    {"items": ["sku-3", "sku-4"], "event_types": ["view", None], "times": ["2026-01-09T10:00:00Z", 1767952700]},
    {"items": ["sku-5"], "where": {"in_stock": True, "price": {"max": 50}}, "exclude": ["sku-1"], "cap": {"brand": 2}},
    {"items": ["sku-5"], "boost": [{"factor": 9, "where": {"brand": {"not": ["zed"]}}}]},
]


def test_it_ranks_as_the_library_does(server, model):
    expected = [model.recommend(**body).to_dict() for body in REQUESTS]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda body: server.ask(**body), 8 * REQUESTS))
    assert list(map(plain, answers)) == 8 * expected
    assert server.ask("/v1/recommend/batch", requests=2 * REQUESTS)["results"] == 2 * expected
    assert {answer["model_version"] for answer in answers} == {version_of(server.model_file)}
    assert len({answer["request_id"] for answer in answers}) == len(answers)


def test_similar_items_the_description_and_search(server, model):
    similar = server.ask("/v1/similar", item_id="sku-3", k=5, where={"in_stock": True})
    assert plain(similar) == model.recommend("sku-3", 5, exclude_seen=True, where={"in_stock": True}).to_dict()
    described = server.client.get("/v1/model", headers={"x-request-id": "mine-1"})
    assert described.json()["training"] == model.training.to_dict()
    assert described.json()["request_id"] == described.headers["x-request-id"] == "mine-1"
    found = server.client.get("/v1/items", params={"q": "sku-1"}).json()
    assert ids(found)[0] == "sku-1"
    assert ids(server.client.get("/v1/items", params={"q": "SKU-199 thing"}).json()) == ["sku-199"]
    assert server.client.get("/v1/history", params={"user": "u7"}).status_code == 403


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"k": 1001}', 422, "k: input should be less than or equal to 1000"),
        ('{"k": true}', 422, "k: "),
        ('{"item": []}', 422, "Did you mean 'items'"),
        ('{"items": [null]}', 422, "items.0"),
        ('{"items": [NaN]}', 422, "items.0"),
        ('{"items": ["\\ud800"]}', 422, "invalid JSON"),
        ('{"where": {"colour": "red"}}', 422, "Unknown catalogue column"),
        ('{"where": {"price": {"max": ' + "9" * 400 + "}}}", 422, "holds numbers"),
        ('{"where": {"price": ' + "9" * 400 + '}, "k": 0}', 422, "k: "),
        ('{"items": ["a"], "times": []}', 422, "one for each item"),
        ('{"explain": true}', 422, "cannot explain"),
        ("[" * 100_000, 422, "invalid JSON"),
        ("", 422, "invalid JSON"),
        (json.dumps({"exclude": [1] * 50_001}), 422, "at most 50000"),
        (json.dumps({"items": ["x" * 2**20]}), 413, "over 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why(server, body, status, cause):
    response = server.client.post("/v1/recommend", content=body, headers=JSON)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_a_body_of_unstated_length_is_bounded_too(server):
    assert server.client.post("/v1/recommend", content=iter([b" " * 2**16] * 17), headers=JSON).status_code == 413


def test_other_sites_pages_can_neither_read_nor_post(server):
    event = {"session_id": "foreign", "item_id": "sku-1"}
    for headers in ({"origin": "https://other.example"}, {"origin": "null"}, {"host": "rebound.example"}):
        assert server.client.post("/v1/events", json=event, headers=headers).status_code == 403
        assert server.client.get("/v1/model", headers=headers).status_code == 403
    as_form = server.client.post("/v1/events", content=json.dumps(event), headers={"content-type": "text/plain"})
    assert as_form.status_code == 415
    assert server.ask(session_id="foreign")["fallback"] == "popular"
    own = server.client.post("/v1/recommend", json={}, headers={"origin": server.url})
    assert own.status_code == 200
    assert not [name for name in own.headers if name.startswith("access-control")]


def test_it_does_not_start_unguarded_or_on_a_taken_port(cli, server, monkeypatch):
    monkeypatch.delenv("NEXTITEM_API_KEY", raising=False)
    port = server.url.rpartition(":")[2]
    for flags, cause in (
        (["--host", "0.0.0.0"], "NEXTITEM_API_KEY"),
        (["--host", "0.0.0.0", "--api-key", "short"], "16 characters"),
        (["--session-expiry", "soon"], "a number and a unit"),
        ([], "Cannot listen"),
    ):
        outcome = cli("serve", server.model_file, "--port", port, *flags)
        assert outcome.status == 2
        assert cause in outcome.err


def test_a_key_guards_everything_of_the_shops(model_file):
    key = "k" * 20
    with Server(model_file, "--access-log", NEXTITEM_API_KEY=key) as server:
        for headers, status in (({}, 401), ({"authorization": "Bearer wrong"}, 401), ({"x-api-key": key}, 200)):
            assert server.client.post("/v1/recommend", json={}, headers=headers).status_code == status
            for path in ("/v1/model", "/v1/items", "/metrics"):
                assert server.client.get(path, headers=headers).status_code == status
        assert server.client.get("/v1/model", headers={"authorization": f"Bearer {key}"}).status_code == 200
        assert server.client.get("/healthz").status_code == 200
        assert [line["status"] for line in server.said("request")].count(401) == 8
        assert key not in json.dumps(server.said())


def test_metrics_add_up_over_the_workers(server):
    names = ["recommendations_total", "fallbacks_total", "unknown_items_total", "request_items_total"]
    names += ['requests_total{path="/v1/recommend",status="200"}']
    before = [server.metric(f"nextitem_{name}") for name in names]
    for _ in range(10):
        server.ask(items=["sku-1", "new"])
        server.ask(items=["new"])
    after = [server.metric(f"nextitem_{name}") for name in names]
    assert [new - old for old, new in zip(before, after, strict=True)] == [20, 10, 20, 30, 20]
    assert server.metric("nextitem_request_seconds_sum") > 0
    assert 0 < server.metric("nextitem_model_age_seconds") < 3600


def test_generated_requests_get_the_described_answers(server):
    schema = schemathesis.openapi.from_dict(server.client.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 9
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    for operation in operations:
        for mode in (
            schemathesis.GenerationMode if operation.method == "post" else [schemathesis.GenerationMode.POSITIVE]
        ):

            @settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode))
            def run(case):
                case.call_and_validate(base_url=server.url, checks=checks)

            run()
