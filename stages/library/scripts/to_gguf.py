"""Converts a model of the SmolLM family to ./model.gguf, in Q8_0. conda-forge's llama.cpp has no converter."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors import deserialize

Tensor = NDArray[np.float32]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def refuse_other_families(config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """Another family would convert without an error, and then split or place its tokens wrongly."""
    splitters = [step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])]
    if config.get("model_type") != "llama" or config.get("rope_scaling") or splitters != ["Digits", "ByteLevel"]:
        sys.exit("only SmolLM models can be converted: set gguf_path to a GGUF file, or choose a preset such as vllm")


def tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for shard in sorted(folder.glob("*.safetensors")):
        for name, stored in sorted(deserialize(shard.read_bytes()), key=lambda item: item[0]):
            if stored["dtype"] == "BF16":  # NumPy lacks this type, which is the upper half of a float32.
                values = (np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
            else:
                values = np.frombuffer(stored["data"], {"F16": "<f2", "F32": "<f4"}[stored["dtype"]]).astype(np.float32)
            yield name, values.reshape(stored["shape"])


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, tokenizer: dict[str, Any]) -> None:
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if text in added else gguf.TokenType.NORMAL for text in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def main(folder: Path) -> None:
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ["config.json", "tokenizer.json"])
    refuse_other_families(config, tokenizer)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, folder, tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in tensors(folder):
        if count := heads.get(name.split(".")[-2]):
            # Hugging Face rotates a head's two halves against each other; llama.cpp rotates neighbouring rows.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        new_name = names.get_name(name, try_suffixes=[".weight", ".bias"]) or sys.exit(f"unknown tensor {name}")
        if values.ndim == 2:
            writer.add_tensor(new_name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(new_name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


main(Path(sys.argv[1]))
