"""Everything on one real local cluster, since starting it takes seconds."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pyarrow import parquet

import nextitem
from nextitem import NextItemError, plugins
from nextitem.studies.jobs import Job, Runs
from nextitem.studies.ray_pool import RayPool
from nextitem.studies.splits import Split
from nextitem.studies.worker import Machine
from nextitem.workflow import scattering
from nextitem.workflow.cluster import Cluster
from nextitem.workflow.joining import joined

ray = pytest.importorskip("ray")

# It kills its own process as often as a file beside it says, and notes each process that loads it.
FRAGILE = """
import os, signal
from pathlib import Path
import nextitem
from nextitem.counting.pop import Pop

HERE = Path(__file__).parent

def die_if_told(name):
    for order in HERE.glob(f"{name}.*"):
        try:
            order.unlink()
        except FileNotFoundError:
            continue
        os.kill(os.getpid(), signal.SIGKILL)

@nextitem.register("fragile")
class Fragile(Pop):
    @classmethod
    def fit(cls, data, config, run):
        die_if_told(f"fit{config.half_life_days or 0:.0f}")
        return super().fit(data, config, run)

    def top_k(self, *arguments):
        die_if_told("rank")
        return super().top_k(*arguments)

    @classmethod
    def restore(cls, *arguments):
        with open(HERE / "loads", "a") as file:
            print(os.getpid(), file=file)
        return super().restore(*arguments)
"""


def outcomes(tuning):
    return [(trial.number, trial.settings, trial.state, trial.validation) for trial in tuning.trials]


def started_since(before):
    return [each for each in psutil.Process().children(recursive=True) if each not in before]


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    """Gives the plug-in's folder and the processes from before, and checks that nothing outlives the cluster."""
    folder, before = tmp_path_factory.mktemp("ray"), psutil.Process().children(recursive=True)
    (folder / "fragile.py").write_text(FRAGILE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(plugins.VARIABLE, str(folder / "fragile.py"))
        patch.setattr(plugins, "_registered", {})
        with joined("local"):
            temporary = Path(ray._private.worker.global_worker.node.get_session_dir_path()).parent
            yield folder, before
            processes = started_since(before)
    assert not temporary.exists()
    assert "RAY_AUTH_TOKEN" not in os.environ
    _, alive = psutil.wait_procs(processes, timeout=10)
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def deaths(cluster):
    def order(name, count):
        for number in range(count):
            (cluster[0] / f"{name}.{number}").touch()

    yield order
    assert not list(cluster[0].glob("*.[0-9]")), "a worker was to be killed and was not"


class TestOnALocalCluster:
    def test_compare_gives_the_same_survives_deaths_and_resumes(self, log, deaths, tmp_path, monkeypatch):
        monkeypatch.setattr("nextitem.studies.comparing._report", lambda *arguments: None)
        models = ["covisit", "fragile:half_life_days=1"]
        expected = nextitem.compare(log, models, jobs=0, progress=False)
        deaths("fit1", 1)
        result = nextitem.compare(log, models, tmp_path, ray="auto", progress=False)
        for name, summary in expected.ranked.items():
            assert result.ranked[name].model_dump(include={"keys", "metrics", "intervals"}) == summary.model_dump(
                include={"keys", "metrics", "intervals"}
            )
        monkeypatch.setattr(Cluster, "start", None)
        assert len(nextitem.compare(log, models, tmp_path, ray="auto", progress=False).ranked) == 2

    def test_a_run_that_keeps_dying_spares_its_part_and_the_others(self, log, deaths, tmp_path):
        split, runs = Split(*nextitem.split(log)[:2]), Runs(tmp_path)
        part, other, faulty = (Job(split, "pop", {"half_life_days": days}, 0) for days in (1, 2, -1))
        doomed = Job(split, "fragile", {"half_life_days": 2}, 0, part=part)
        deaths("fit2", 3)
        with RayPool(runs, Machine(ray="auto")) as pool:
            assert set(pool.run([doomed, other, faulty])) == {doomed, other, faulty}
        assert [job.key in runs for job in (part, other, doomed, faulty)] == [True, True, False, False]
        assert "died 3 times" in runs.failure(doomed.key)
        assert "half_life_days" in runs.failure(faulty.key)

    def test_tune_gives_the_same_and_fills_the_gaps_of_a_broken_search(self, log, cluster, tmp_path):
        options = {"trials": 10, "batch": 3, "progress": False}
        expected, out = outcomes(nextitem.tune(log, "covisit", **options)), tmp_path / "best.toml"
        assert len({json.dumps(settings) for _, settings, *_ in expected}) == 10
        assert outcomes(nextitem.tune(log, "covisit", out, ray="auto", **options)) == expected
        journal = out.with_suffix(".trials.json")
        [(key, trials)] = json.loads(journal.read_text()).items()
        journal.write_text(json.dumps({key: [*trials[:6], trials[7]]}))
        assert outcomes(nextitem.tune(log, "covisit", out, ray="auto", **options)) == expected

    def test_recommendations_stream_in_order_and_survive_a_death(self, log, cluster, deaths, monkeypatch):
        model, start, in_flight = nextitem.train(log, "fragile", progress=False), Cluster.start, []
        options = {"exclude_seen": True, "exclude": log.ids.items.ids[:3]}
        expected = nextitem.recommend_sessions(model, log, 5, **options)

        def counted(self, *arguments):
            start(self, *arguments)
            in_flight.append(len(self) / self.slots)

        monkeypatch.setattr(scattering, "_TASK_SESSIONS", 7)
        monkeypatch.setattr(Cluster, "start", counted)
        deaths("rank", 1)
        assert nextitem.recommend_sessions(model, log, 5, ray="auto", **options).equals(expected)
        assert (len(in_flight), max(in_flight) <= 2) == (86, True)
        loads = (cluster[0] / "loads").read_text().split()
        assert len(loads) == len(set(loads)) > 1

    def test_the_command_joins_by_address(self, cluster, tmp_path):
        shop = nextitem.simulate(sessions=300, items=40)
        parquet.write_table(shop, events := tmp_path / "events.parquet")
        (model := nextitem.train(events, "covisit", progress=False)).save(tmp_path / "shop.nxt")
        nextitem.write_recommendations(model, events, tmp_path / "here.csv")
        address = ray.get_runtime_context().gcs_address
        words = f"recommend shop.nxt --sessions events.parquet --out there.csv --json --ray {address}".split()
        ended = subprocess.run([sys.executable, "-m", "nextitem", *words], cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        assert json.loads(ended.stdout)["rows"] > 0
        assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"ray": "auto", "device": "cuda"}, "1 core and a GPU"),
            ({"ray": "auto", "threads": 9999}, "Lower --threads"),
            ({"ray": "local"}, "already called ray.init"),
        ],
    )
    def test_what_the_cluster_cannot_do_is_refused(self, log, cluster, options, message):
        with pytest.raises(NextItemError, match=message):
            nextitem.compare(log, "pop", progress=False, **options)

    def test_another_server_is_not_taken_for_the_cluster(self, cluster, monkeypatch):
        monkeypatch.setattr(ray, "is_initialized", lambda: False)
        with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(NextItemError, match=r"Give --ray \S+:\d"):
            nextitem.tune("absent.csv", "pop", ray=f"127.0.0.1:{other.getsockname()[1]}")

    def test_it_keeps_to_loopback_and_wants_a_token(self, cluster):
        from ray._private.authentication.authentication_utils import is_token_auth_enabled

        processes = [psutil.Process(), *started_since(cluster[1])]
        assert not [each for each in processes if any(word.endswith("dashboard.py") for word in each.cmdline())]
        pids = {each.pid for each in processes}
        sockets = [each for each in psutil.net_connections() if each.pid in pids]
        assert any(each.status == psutil.CONN_LISTEN for each in sockets)
        hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert is_token_auth_enabled()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray": "locl"}, "not the address"),
        ({"ray": ""}, "not the address"),
        ({"ray": "127.0.0.1:99999"}, "not the address"),
        ({"ray": "http://127.0.0.1:8265"}, "not the address"),
        ({"ray": "local", "jobs": 2}, "Leave --jobs out"),
        ({"ray": "local", "device": "cuda:1"}, "cpu or cuda"),
    ],
)
def test_mistakes_are_refused_before_the_log_is_read(options, message):
    with pytest.raises(NextItemError, match=message):
        nextitem.compare("absent.csv", "pop", **options)


def test_an_address_where_nothing_answers_is_refused(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(NextItemError, match=r"No Ray cluster answers.*--ray local"):
            nextitem.tune("absent.csv", "pop", ray=address)
        closed.listen()
        monkeypatch.setattr(psutil, "process_iter", lambda attributes: [])
        with pytest.raises(NextItemError, match="No Ray node runs on this machine"):
            nextitem.tune("absent.csv", "pop", ray=address)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(NextItemError, match=r"pip install '\.\[ray\]'"):
        nextitem.compare("absent.csv", "pop", ray="local")
