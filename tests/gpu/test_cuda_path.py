"""The CUDA branches: on a real card where there is one, and otherwise on the pretend one.

Each new feature gets a case here.
"""

import math
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from commands import DIGITS, QUICK, ROADS, TASKS, methods, options, read, run, saved
from generated import write_image_folder, write_mask_folder, write_muad
from on_gpu import EXACT, SMALL, counting_replays, trained
from pretend_gpu import card
from safetensors.torch import load_file

from uqrun.data.image_set import ImageSet
from uqrun.data.shifts import SHIFTS
from uqrun.losses.base import Loss
from uqrun.predict import load
from uqrun.training import acceleration
from uqrun.training.loop import Training

pytestmark = pytest.mark.gpu


def log_of(folder):
    return Path(folder, "run.log").read_text()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", methods("mc_dropout"))
def test_every_method_scores_and_predicts(store, method, task):
    if task == "segmentation":
        write_mask_folder(Path("data"), [("train", 24), ("test", 4)])
        data = ["dataset=mask_folder", "dataset.classes=3", "model.width=4", "calibration=vector"]
    else:
        write_image_folder(Path("data"))
        data = ["dataset=image_folder", "model=lenet", "calibration=temperature"]
    data += [
        "dataset.root=data",
        "dataset.held_out=0.3",
        "trainer.batch_size=4",
        "trainer.epochs=2",
    ]
    fitted = ["conformal=raps", "conformal.alpha=0.4", "shifts=[rotate,noise]", "severities=[2]"]
    sampling = [f"method={method}", *QUICK.get(method, []), "num_estimators=2"]
    metrics = run("run", store, *data, *fitted, *sampling, "save_predictions=true", "figures=false")

    assert metrics["environment"]["device"] == torch.cuda.get_device_name()
    assert metrics["environment"]["precision"] != "fp32"
    assert list(metrics["results"]) == ["test", "rotate_2", "noise_2"]
    assert metrics["uncalibrated"]["test"]["nll"] < 2 * math.log(3)
    found = list(load("run").predict("data/test/images" if task == "segmentation" else "data/test"))
    np.testing.assert_allclose([one.probs for one in found], saved("run")["probs"], atol=1e-5)
    np.testing.assert_array_equal([one.set for one in found], saved("run")["sets"])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_the_card_gives_the_metrics_of_the_cpu(task):
    scoring = [*TASKS[task], *EXACT, f"shifts=[{','.join(SHIFTS)}]", "severities=[3]"]
    scoring += ["calibration=temperature", "conformal=threshold", "conformal.alpha=0.4"]
    on_cpu = run("cpu", *scoring, "trainer=cpu")["results"]
    on_card = run("card", *scoring, "weights=cpu")["results"]
    for name, expected in on_cpu.items():
        for metric in ("accuracy", "nll", "brier", "entropy"):
            assert on_card[name][metric] == pytest.approx(expected[metric], abs=0.011), name
    auroc = [results["ood"]["detection"]["energy"]["auroc"] for results in (on_cpu, on_card)]
    assert auroc[1] == pytest.approx(auroc[0], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_method_runs_in_fp16(task):
    for method in options("method"):
        sampling = [f"method={method}", *QUICK.get(method, []), "num_estimators=2"]
        metrics = run("run", *TASKS[task], *sampling, "trainer.precision=fp16", "trainer.epochs=1")
        assert metrics["environment"]["precision"] == "fp16"
        assert metrics["results"]["test"]["nll"] < 2 * math.log(len(metrics["task"]["classes"]))


@pytest.mark.slow
def test_streaming_gives_the_results_of_resident_data():
    resident = trained("resident", *SMALL["segmentation"], *EXACT)
    with mock.patch.object(ImageSet, "_fits", return_value=False):
        assert trained("streamed", *SMALL["segmentation"], *EXACT) == resident
    accuracy = [
        read(f"{name}/metrics.json")["results"]["test"]["accuracy"]
        for name in ("resident", "streamed")
    ]
    assert accuracy[0] == accuracy[1]


@pytest.mark.parametrize(
    ("task", "recipe"),
    [
        ("classification", "optimizer=adamw loss=dec loss.anneal_epochs=1"),
        pytest.param("classification", "optimizer=sgd loss=focal", marks=pytest.mark.slow),
        ("segmentation", "optimizer=adam loss.class_weights=enet dataset.crop=[16,24]"),
        pytest.param(
            "segmentation", "optimizer=sgd loss=dice dataset.rotate=10", marks=pytest.mark.slow
        ),
    ],
)
def test_graphed_plain_and_resumed_trainings_are_equal(task, recipe):
    command = [*SMALL[task], *EXACT, *recipe.split()]
    plain = trained("plain", *command, "trainer.compile=off")
    with counting_replays() as replay:
        assert trained("graphed", *command) == plain
    assert replay.call_count == 7
    interrupt("resumed", command, step=7)
    assert trained("resumed", *command) == plain
    assert "Resuming at step 7," in log_of("resumed")


def test_an_fp16_training_resumes_with_its_scale():
    command = [*SMALL["classification"], "method=baseline", "trainer.precision=fp16"]
    trained("whole", *command)
    interrupt("resumed", command, step=7)
    trained("resumed", *command)
    assert "Resuming at step 7," in log_of("resumed")
    weights = [load_file(f"{folder}/weights.safetensors") for folder in ("whole", "resumed")]
    torch.testing.assert_close(
        *weights, atol=0.02, rtol=0.02
    )  # a real card does not repeat in fp16


def interrupt(folder, command, step):
    between_steps = Training._between_steps

    def signalled(training, *, epoch_end):
        if training.progress.step == step:
            signal.raise_signal(signal.SIGTERM)
        between_steps(training, epoch_end=epoch_end)

    with mock.patch.object(Training, "_between_steps", signalled), pytest.raises(SystemExit):
        trained(folder, *command)


@pytest.mark.parametrize("fault", ["waits for the card", "runs out of memory"])
@pytest.mark.slow
def test_a_failed_capture_costs_nothing(fault):
    command = [*SMALL["segmentation"], *EXACT]
    plain = trained("plain", *command, "trainer.compile=off")
    forward = Loss.forward

    def faulty(loss, outputs, labels):
        if fault == "waits for the card":
            outputs.sum().item()
        elif torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(loss, outputs, labels)

    stream = torch.cuda.current_stream()
    with mock.patch.object(Loss, "forward", faulty):
        assert trained("failed", *command) == plain
    assert log_of("failed").count("goes on without a CUDA graph") == 1
    assert torch.cuda.current_stream() == stream
    with counting_replays() as replay:  # the next job of a sweep is none the worse
        assert trained("next", *command) == plain
    assert replay.called


@pytest.mark.parametrize("stage", ["forward", "backward", "last batch"])
@pytest.mark.slow
def test_a_failed_compilation_costs_nothing(stage):
    def fail(*_):
        raise RuntimeError("no compiler")

    def faulty_compile(forward):
        def compiled(images, labels):
            if stage == "forward":
                fail()
            total, weight = forward(images, labels)
            if stage == "backward" or len(images) < 4:
                total.register_hook(fail)
            return total, weight

        return compiled

    command = [*SMALL["segmentation"], *EXACT]
    plain = trained("plain", *command, "trainer.compile=off")
    with (
        mock.patch.object(acceleration, "COMPILE_FROM_PIXELS", 0),
        mock.patch.object(torch, "compile", faulty_compile),
    ):
        assert trained("failed", *command) == plain
    assert log_of("failed").count("goes on without compiling") == 1


@pytest.mark.real_gpu
def test_a_compiled_step_is_captured_and_learns():
    with mock.patch.object(acceleration, "COMPILE_FROM_PIXELS", 0), counting_replays() as replay:
        metrics = run("run", "figures=false", "method=baseline")
    assert replay.called
    assert "goes on without" not in log_of("run")
    assert metrics["results"]["test"]["miou"] > 0.7


@pytest.mark.real_gpu
def test_a_graph_takes_little_more_memory_than_plain_steps():
    command = ["dataset.images=78", "dataset.size=[256,512]", "trainer.epochs=2", "figures=false"]
    reserved = {}
    for setting in ("off", "auto"):
        torch.cuda.empty_cache()
        run(
            setting,
            *command,
            "trainer.batch_size=16",
            "method=baseline",
            f"trainer.compile={setting}",
        )
        reserved[setting] = torch.cuda.max_memory_reserved()
    assert reserved["auto"] < 1.4 * reserved["off"], reserved


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("images", [23, 24])
@pytest.mark.slow
def test_no_network_runs_beside_a_graphs_memory(images):
    beside = []

    def observe(operator):
        if operator is torch.ops.aten.convolution and card.graphs:
            beside.append(operator)

    card.observers.append(observe)
    run("run", *SMALL["segmentation"], f"dataset.images={images}")
    assert card.replays
    assert not beside


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_fp32_takes_neither_tf32_nor_kernels_that_do_not_repeat(precision):
    seen = set()

    def observe(operator):
        if operator is torch.ops.aten.convolution and torch.backends.cudnn.allow_tf32:
            seen.add("tf32")
        if operator is torch.ops.aten.upsample_bilinear2d_backward:
            if not torch.are_deterministic_algorithms_enabled():
                seen.add("atomic adds")

    card.observers.append(observe)
    run("run", *ROADS, f"trainer.precision={precision}", "trainer.epochs=1")
    assert seen == (set() if precision == "fp32" else {"tf32", "atomic adds"})
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("scored_with", "device", "dtype"),
    [
        ("trainer=cpu", "cuda", torch.float32),
        ("trainer.precision=fp16", "cuda", torch.float16),
        ("trainer.precision=fp16", "cpu", torch.float32),
        ("trainer=cpu trainer.precision=bf16", "cuda", torch.bfloat16),
        ("trainer=cpu trainer.precision=bf16", "cpu", torch.float32),  # which lacks bf16 here
    ],
)
def test_prediction_keeps_the_runs_precision(scored_with, device, dtype):
    run("run", *DIGITS, "trainer.epochs=0", "method=baseline", *scored_with.split())
    write_image_folder(Path("new"))
    fitted = load("run", device)
    seen = set()

    def observe(module, _inputs, outputs):
        if isinstance(module, torch.nn.Linear):
            seen.add((outputs.device.type, outputs.dtype))

    with torch.nn.modules.module.register_module_forward_hook(observe):
        list(fitted.predict("new/test"))
    assert seen == {(device, dtype)}


@pytest.mark.pretend_gpu
def test_a_card_without_bf16_takes_fp16():
    card.has_bf16 = False
    assert run("run", *DIGITS, "trainer.epochs=0")["environment"]["precision"] == "fp16"


@pytest.mark.parametrize(
    "network",
    [
        "dataset=mnist model=timm model.name=test_resnet",
        "dataset.images=8 model=smp model.encoder=tu-test_efficientnet dataset.size=[32,64]",
    ],
)
@pytest.mark.slow
def test_networks_of_libraries_train_and_sample(network):
    brief = ["trainer.epochs=1", "trainer.batch_size=128", "num_estimators=2", "figures=false"]
    metrics = run("run", *network.split(), "model.pretrained=false", *brief)
    assert metrics["results"]["test"]["mutual_information"] > 0


def test_the_headline_command():
    write_muad(Path("data/MUAD_small"), [("train", 400), ("val", 54), ("test", 112), ("ood", 20)])
    reduced = ["data_dir=data", "dataset.size=[16,32]", "model.width=4", "trainer.epochs=1"]
    with counting_replays() as replay:
        metrics = run("run", "method=mc_dropout", "dataset=muad", *reduced)
    assert replay.call_count == 37
    assert "goes on without" not in log_of("run")
    first_line = log_of("run").splitlines()[0]
    for words in (torch.cuda.get_device_name(), metrics["environment"]["precision"], "16x32"):
        assert words in first_line
    assert metrics["results"]["test"]["images"] == 112
    assert metrics["results"]["ood"]["detection"]["mutual_information"]["auroc"] > 0
    assert Path("run/figures/examples_ood.png").exists()
