import numpy as np
from commands import run
from generated import save


def test_dec_does_not_collapse_on_64_classes(tmp_path):
    random = np.random.RandomState(0)
    for label in range(64):
        pattern = np.kron(random.randint(0, 200, (4, 4)), np.ones((4, 4)))
        for number in range(8):
            save(
                tmp_path / f"data/{label}/{number}.png",
                (pattern + random.randint(0, 30, (16, 16))).astype(np.uint8),
            )
    metrics = run("run", "dataset=image_folder", "dataset.root=data", "method=dec", "figures=false")
    assert metrics["results"]["test"]["accuracy"] > 0.5
