import pytest
from commands import DIGITS, ROADS, run


def test_an_ensemble_of_one_network_twice_is_that_network(store):
    single = run("single", store, *DIGITS, "method=baseline")["results"]["test"]
    twice = run("twice", *DIGITS, "method=ensemble", "weights=[single,single/weights.safetensors]")[
        "results"
    ]["test"]
    assert twice["nll"] == pytest.approx(single["nll"], abs=1e-6)
    assert twice["mutual_information"] == pytest.approx(0, abs=1e-6)


def test_members_are_shared_with_the_baseline_and_with_no_other_seed():
    def keys(*overrides):
        return [
            (c["key"], c["reused"])
            for c in run("run", *ROADS, "trainer.epochs=1", *overrides)["checkpoints"]
        ]

    alone = [keys("method=baseline", f"member={member}")[0][0] for member in (0, 1)]
    assert keys("method=ensemble", "num_estimators=2") == [(key, True) for key in alone]
    assert not any(reused for _, reused in keys("method=ensemble", "num_estimators=2", "seed=1"))
