"""The rows: what is compared with what, at which settings, and the target of each."""

import json
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.bench import Bench
from benchmarks.record import Result, Target

# For each of our models: RecBole's model, and how many times as fast as each peer ours must train.
_RECBOLE_NAMES = {
    "gru4rec": "GRU4Rec",
    "narm": "NARM",
    "stamp": "STAMP",
    "srgnn": "SRGNN",
    "sasrec": "SASRec",
    "bert4rec": "BERT4Rec",
}
_SPEEDUPS = {
    "attention": {"rectools": 10},
    "gru4rec": {"recbole": 25},
    "narm": {"recbole": 10},
    "stamp": {"recbole": 10},
    "srgnn": {"recbole": 10},
    "sasrec": {"recbole": 10, "rectools": 2},
    "bert4rec": {"recbole": 10},
}

# The SCL paper's settings for Tmall, and the weights of each backbone's original losses.
_STRONG_SCL = {"unit_items": True, "unit_inputs": True, "scl.weight": 100}
_BACKBONES: dict[str, tuple[dict[str, Any], dict[str, float]]] = {
    "gcegnn": ({"unit_items": True, "rounds": 1, "global_dropout": 0.6, "local_dropout": 0.5, "scl.weight": 0.1}, {}),
    "dhcn": (_STRONG_SCL | {"readout": "tanh"}, {"contrastive": 0.02}),
    "cotrec": (_STRONG_SCL | {"readout": "plain", "epsilon": 0.2}, {"cotraining": 0.01, "divergence": 0.005}),
}

# HR@20 and MRR@20 in per cent on the test split, and the seconds that the `train` command may take.
_COMMANDS = {
    ("attention", "tmall"): (50.5, 23.0, 300),
    ("attention", "diginetica"): (55.9, 20.1, 300),
    ("attention", "nowplaying"): (25.0, 10.6, 300),
    ("gru4rec", "diginetica"): (52.7, 18.0, 177.5),
    ("auto", "tmall"): (53.5, 24.8, 720),
    ("auto", "diginetica"): (58.2, 21.6, 720),
    ("auto", "nowplaying"): (28.0, 13.0, 720),
}


def all_rows() -> dict[str, Callable[[Bench], Result]]:
    from nextitem.registry import model_names

    rows: dict[str, Callable[[Bench], Result]] = {f"steps-{model}": partial(steps, model) for model in _SPEEDUPS}
    rows |= {f"backbone-{model}": partial(backbone, model) for model in _BACKBONES}
    rows |= {"scl": scl, "recommend": recommend, "help": help_page, "demo": demo, "dtc": dtc, "matching": matching}
    rows |= {f"evaluate-{model}": partial(evaluate, model) for model in model_names()}
    return rows | {f"train-{model}-{data}": partial(train_command, model, data) for model, data in _COMMANDS}


def steps(model: str, bench: Bench) -> Result:
    """Ours at its defaults, and each peer at the same size, batch and longest prefix."""
    ours = _our_steps(bench, model, "diginetica", {})
    figures, targets = {"nextitem": ours}, []
    for peer, speedup in _SPEEDUPS[model].items():
        if peer == "recbole":
            settings = _recbole_settings(ours["settings"]) | {"train_batch_size": ours["batch_size"]}
            figures[peer] = bench.peer(peer, "train", model=_RECBOLE_NAMES[model], settings=settings)
        else:
            settings = _rectools_settings(ours["settings"])
            figures[peer] = bench.peer(peer, "train", cases_a_step=ours["batch_size"], settings=settings)
        ratio = ours["cases_a_second"] / figures[peer]["cases_a_second"]
        targets.append(Target(f"times as fast as {peer}", ratio, "at least", speedup))
    return Result(figures, targets, _SPEEDUPS[model])


def _our_steps(bench: Bench, model: str, dataset: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The share of the limit can pass 1 where part of the products is made in bfloat16."""
    figures, limit = bench.ours("train", model=model, dataset=dataset, settings=settings), bench.float32_gflops
    return {"float32_limit_gflops": limit, "share_of_float32_limit": figures["gflops"] / limit} | figures


def _recbole_settings(ours: dict[str, Any]) -> dict[str, Any]:
    """Its loss stays at its default, a full softmax. It has no sampled one."""
    settings = {"MAX_ITEM_LIST_LENGTH": ours["max_length"]}
    if "heads" in ours:
        sizes = {"hidden_size": "dim", "inner_size": "inner", "n_layers": "layers", "n_heads": "heads"}
        return settings | {theirs: ours[name] for theirs, name in sizes.items()}
    return settings | {"embedding_size": ours["dim"], "hidden_size": ours.get("hidden") or ours["dim"]}


def _rectools_settings(ours: dict[str, Any]) -> dict[str, Any]:
    """Its cheapest softmax, with a single negative for each case, where ours has thousands."""
    return {
        "n_factors": ours["dim"],
        "n_blocks": ours.get("layers", 2),
        "n_heads": ours.get("heads", 2),
        "session_max_len": ours["max_length"],
        "loss": "sampled_softmax",
        "n_negatives": 1,
    }


def backbone(model: str, bench: Bench) -> Result:
    settings, losses = _BACKBONES[model]
    variants = {"SCL alone": (settings | dict.fromkeys(losses, 0), 6000)}
    if losses:
        variants["SCL and the original losses"] = (settings | losses, 3000)
    figures, targets = {}, []
    for name, (chosen, least) in variants.items():
        figures[name] = _our_steps(bench, model, "tmall", chosen)
        targets.append(Target(f"{name}, cases a second", figures[name]["cases_a_second"], "at least", least))
        targets.append(Target(f"{name}, peak MB", figures[name]["peak_mb"], "at most", 3000))
    return Result(figures, targets)


def scl(bench: Bench) -> Result:
    figures = bench.ours("scl_cost", model="attention")
    return Result(figures, [Target("share that SCL adds to a step of attention", figures["added"], "at most", 0.15)])


def recommend(bench: Bench) -> Result:
    """The bar is the faster of two RecBole models."""
    requests, settings = bench.files["requests"], _recbole_settings({"dim": 100, "max_length": 50})
    ours = {
        model: bench.ours("recommend", path=bench.model_file(model), requests=requests)
        for model in ("attention", "gru4rec")
    }
    theirs = {
        model: bench.peer("recbole", "recommend", model=model, settings=settings, requests=requests)
        for model in ("GRU4Rec", "STAMP")
    }
    bar = min(figures["median_ms"] for figures in theirs.values())
    target = Target("attention's share of recbole's time", ours["attention"]["median_ms"] / bar, "at most", 0.5)
    return Result({"nextitem": ours, "recbole": theirs}, [target], ["recbole"])


def evaluate(model: str, bench: Bench) -> Result:
    figures = bench.ours("evaluate", path=bench.model_file(model))
    growth = figures["peak_mb"] / figures["peak_mb_at_a_tenth"]
    return Result(
        figures,
        [
            Target("seconds", figures["seconds"], "at most", 10),
            Target("peak memory against a tenth of the sessions", growth, "at most", 1.25),
        ],
    )


def help_page(bench: Bench) -> Result:
    seconds = statistics.median(bench.command("--help").seconds for _ in range(9))
    return Result({"median_seconds": seconds}, [Target("seconds", seconds, "at most", 0.3)])


def demo(bench: Bench) -> Result:
    _, seconds, peak = bench.command("demo")
    return Result({"seconds": seconds, "peak_mb": peak}, [Target("seconds", seconds, "at most", 60)])


def dtc(bench: Bench) -> Result:
    files = bench.dtc("delicious_files")
    _, seconds, peak = bench.command(
        "train", files["train"], "--model", "dtc", "--keep-reloads", "--out", "dtc-own.nxt"
    )
    figures = {"seconds": seconds, "peak_mb": peak} | bench.dtc("answers", path="dtc-own.nxt", log=files["test"])
    recall, withheld = (100 * figures[name]["hr@20"] for name in ("test", "users_withheld"))
    targets = [
        Target("seconds", seconds, "at most", 120),
        Target("test Recall@20", recall, "at least", 43),
        Target("the same with the users withheld", withheld, "at most", recall),
        Target("one call, median ms", figures["median_ms"], "at most", 2),
    ]
    return Result(figures, targets)


def matching(bench: Bench) -> Result:
    small, large = (bench.dtc("matching", sessions=sessions, items=sessions // 20) for sessions in (10**5, 10**6))
    return Result({"a tenth": small, "a million": large}, [Target("seconds", large["seconds"], "at most", 120)])


def train_command(model: str, dataset: str, bench: Bench) -> Result:
    hit_rate, reciprocal_rank, allowed_seconds = _COMMANDS[model, dataset]
    trained = bench.command("train", dataset, "--model", model, "--keep-reloads", "--out", "trained.nxt", "--json")
    test = json.loads(bench.command("evaluate", "trained.nxt", dataset, "--json").output)
    training = json.loads(trained.output)
    figures = {"seconds": trained.seconds, "peak_mb": trained.peak_mb, "cases": test["cases"], "test": test["metrics"]}
    targets = [
        Target("seconds", trained.seconds, "at most", allowed_seconds),
        Target("peak MB", trained.peak_mb, "at most", 4000 if model == "auto" else 2000),
        Target("test HR@20", 100 * test["metrics"]["hr@20"], "at least", hit_rate),
        Target("test MRR@20", 100 * test["metrics"]["mrr@20"], "at least", reciprocal_rank),
    ]
    if model == "auto":
        figures |= bench.ours("answer_test_split", path="trained.nxt", dataset=dataset)
        targets.append(Target("one call, median ms", figures["median_ms"], "at most", 1.5))
        targets.append(Target("sessions a second", figures["sessions_a_second"], "at least", 2000))
    figures |= {"by_target": test["by_target"], "settings": training["settings"], "notes": training["notes"]}
    return Result(figures, targets)
