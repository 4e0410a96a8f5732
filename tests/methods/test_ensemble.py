from commands import DIGITS, ROADS, run


def test_one_network_given_twice_is_no_ensemble(store, refusal):
    run("single", store, *DIGITS, "method=baseline")
    twice = "weights=[single,single/weights.safetensors]"
    assert "the same weights" in refusal(*DIGITS, "method=ensemble", twice)


def test_members_are_shared_with_the_baseline_and_with_no_other_seed():
    def keys(*overrides):
        return [
            (c["key"], c["reused"])
            for c in run("run", *ROADS, "trainer.epochs=1", *overrides)["checkpoints"]
        ]

    alone = [keys("method=baseline", f"member={member}")[0][0] for member in (0, 1)]
    assert keys("method=ensemble", "num_estimators=2") == [(key, True) for key in alone]
    assert not any(reused for _, reused in keys("method=ensemble", "num_estimators=2", "seed=1"))
