"""Export language models with caches, for raddle, ONNX Runtime GenAI and llama.cpp.

    python bench/run.py export decoders OUTDIR [NAME...]

Each folder has int4/ and fp32/ from GenAI's model builder, and int4.gguf (Q4_0) and fp32.gguf.
Those two have no vocabulary and no rotary permutation, so they serve only for timing.
"""

import argparse
import ctypes
import json
import sys
import tempfile
from pathlib import Path

from suite.harness import output_of

DECODERS = {
    "smollm2_135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
PRECISIONS = ["int4", "fp32"]


def write_ggufs(source: Path, folder: Path) -> None:
    import gguf
    import llama_cpp
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(folder / "fp32.gguf", "llama")
    for field, key in [
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "hidden_size"),
        ("block_count", "num_hidden_layers"),
        ("feed_forward_length", "intermediate_size"),
        ("head_count", "num_attention_heads"),
        ("head_count_kv", "num_key_value_heads"),
        ("layer_norm_rms_eps", "rms_norm_eps"),
        ("vocab_size", "vocab_size"),
    ]:
        getattr(writer, f"add_{field}")(config[key])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(source / "model.safetensors").items():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
    paths = (bytes(folder / f"{each}.gguf") for each in reversed(PRECISIONS))
    if llama_cpp.llama_model_quantize(*paths, ctypes.byref(options)):
        sys.exit(f"llama.cpp could not quantise {source}")


def main() -> None:
    from huggingface_hub import snapshot_download

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(DECODERS)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.names) - set(DECODERS):
        parser.error(f"there is no model {unknown.pop()}")
    for name in options.names or DECODERS:
        patterns = ["*.json", "*.txt", "*.safetensors"]
        source = Path(snapshot_download(DECODERS[name], allow_patterns=patterns))
        for precision in PRECISIONS:
            folder = options.folder / name / precision
            if not (folder / "genai_config.json").exists():
                with tempfile.TemporaryDirectory() as cache:
                    flags = ["-i", source, "-o", folder, "-p", precision, "-e", "cpu", "-c", cache]
                    output_of(sys.executable, "-m", "onnxruntime_genai.models.builder", *flags)
        write_ggufs(source, options.folder / name)
        print(f"{name}: written")
