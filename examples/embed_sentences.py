"""Finds the sentence that is closest in meaning to a question, with MiniLM.

    pip install tokenizers huggingface-hub
    python examples/embed_sentences.py "Where does the heat go?"

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0), as Xenova exported it. Nothing
here is particular to raddle but the import: `import onnxruntime as runtime` works as well.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import raddle as runtime

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# The model was trained on no more.
MOST_TOKENS = 256
SENTENCES = [
    "Warmth spreads from the hot end of a metal rod to the cold one.",
    "The ferry leaves the harbour every morning at seven.",
    "Knead the dough, then let it rise for an hour.",
    "A compiler turns a program into instructions for a processor.",
    "Farmers mark their sheep with red ochre.",
]


class Embedder:
    def __init__(self, runtime: Any, options: Any = None) -> None:
        self.session = runtime.InferenceSession(
            hf_hub_download(REPOSITORY, "onnx/model.onnx"), options
        )
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each sentence: the mean over its tokens."""
        encoded = self.tokenizer.encode_batch(sentences)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feed = {
            "input_ids": np.array([each.ids for each in encoded], np.int64),
            "token_type_ids": np.array([each.type_ids for each in encoded], np.int64),
            "attention_mask": mask,
        }
        (tokens,) = self.session.run(["last_hidden_state"], feed)
        sums = np.einsum("stf,st->sf", tokens, mask.astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    question = " ".join(sys.argv[1:]) or "Where does the heat go?"
    asked, *known = Embedder(runtime)([question, *SENTENCES])
    for similarity, sentence in sorted(zip(known @ asked, SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
