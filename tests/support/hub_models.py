"""Tiny models of transformers, saved as the Hub has them."""

import json
from pathlib import Path


def write_segformer(folder="segformer"):
    import transformers

    sizes = {"hidden_sizes": [8, 8, 8, 8], "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = transformers.SegformerConfig(**sizes, sr_ratios=[1] * 4, decoder_hidden_size=16)
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    return folder


def write_vit(folder="vit", labels=("a", "b", "c", "d")):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, id2label=dict(enumerate(labels))
    )
    network = transformers.ViTForImageClassification(config)
    network.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return network.eval()
