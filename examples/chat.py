"""A chat with a language model that ONNX Runtime GenAI's builder has exported.

    pip install tokenizers huggingface-hub onnxruntime-genai onnx-ir torch transformers
    hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir original
    python -m onnxruntime_genai.models.builder -i original -o smollm2 -p int4 -e cpu
    python examples/chat.py smollm2

Each line that you type is a turn, and Ctrl-D ends the chat. The turns are marked in ChatML, as
SmolLM2 and Qwen expect. The likeliest token is always taken.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import raddle

START, END = "<|im_start|>", "<|im_end|>"
MOST_TOKENS = 512


def answer(stream: raddle.Stream, ids: list[int], end: int) -> Iterator[int]:
    for _ in range(MOST_TOKENS):
        mask = np.ones((1, stream.length + len(ids)), np.int64)
        logits = stream.run({"input_ids": [ids], "attention_mask": mask})["logits"]
        ids = [int(logits.argmax())]
        if ids == [end]:
            return
        yield ids[0]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    model = raddle.compile(
        folder / "model.onnx", state={"past_key_values.*": "present.*"}, keep_last={"logits": 1}
    )
    tokenizer, stream = Tokenizer.from_file(str(folder / "tokenizer.json")), model.stream()
    before = f"{START}system\nYou are a helpful assistant."
    print("> ", end="", flush=True)
    for line in sys.stdin:
        turn = f"{before}{END}\n{START}user\n{line.strip()}{END}\n{START}assistant\n"
        text, before = DecodeStream(skip_special_tokens=True), ""
        for token in answer(stream, tokenizer.encode(turn).ids, tokenizer.get_vocab()[END]):
            print(text.step(tokenizer, token) or "", end="", flush=True)
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
