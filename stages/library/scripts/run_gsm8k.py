"""Runs lm-eval's GSM8K task with InferenceX's settings, and leaves lm-eval's own files in ./lm_eval."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import lm_eval
import yaml
from datasets import Dataset
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.openai_completions import LocalChatCompletion
from pyarrow import parquet

SHOTS = 5
# vLLM calls it `reasoning`, and SGLang `reasoning_content`.
ANSWER_FIELDS = ["content", "reasoning", "reasoning_content"]
INSTRUCTION = "End your response with the answer on the last line, formatted as: #### [number]"


class Chat(LocalChatCompletion):  # type: ignore[misc]
    def parse_generations(self, outputs: dict[str, Any] | list[dict[str, Any]], **_: object) -> list[str]:
        """A reasoning model may leave its answer in the reasoning, with no content at all."""
        replies = outputs if isinstance(outputs, list) else [outputs]
        messages = [choice["message"] for reply in replies for choice in reply["choices"]]
        return [next(filter(None, map(message.get, ANSWER_FIELDS)), "") for message in messages]


def question(row: object, place: str) -> dict[str, str]:
    if not isinstance(row, dict) or not isinstance(row.get("question"), str) or "#### " not in str(row.get("answer")):
        sys.exit(f"{place} needs a `question`, and an `answer` that ends in `#### NUMBER`")
    return {"question": row["question"], "answer": row["answer"]}


def read_lines(path: Path) -> list[dict[str, str]]:
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                rows.append(question(json.loads(text), f"{path} line {number}"))
        except ValueError as error:
            sys.exit(f"{path} line {number} is not JSON in UTF-8: {error}")
    return rows


def read_split(folder: Path, split: str, fewest: int) -> list[dict[str, str]]:
    rows = [row for path in sorted(folder.glob(f"{split}*.jsonl")) for row in read_lines(path)]
    for path in sorted(folder.glob(f"{split}*.parquet")):
        rows += [question(row, f"each row of {path}") for row in parquet.read_table(path).to_pylist()]
    if len(rows) < fewest:
        sys.exit(f"{folder} has {len(rows)} questions in {split}*.jsonl or {split}*.parquet, and needs {fewest}")
    return rows


def task(questions: Path) -> dict[str, Any]:
    splits = {"train": read_split(questions, "train", SHOTS), "test": read_split(questions, "test", 1)}
    config: dict[str, Any] = yaml.safe_load((Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml").read_text())
    config["custom_dataset"] = lambda **_: {name: Dataset.from_list(rows) for name, rows in splits.items()}
    config["doc_to_text"] = f"Question: {{{{question}}}}\n{INSTRUCTION}\nAnswer:"
    config["generation_kwargs"]["until"].remove("Question:")
    for extraction in config["filter_list"]:
        extraction["filter"][0]["group_select"] = -1
    return config


def output_budget(model: Path, context: int) -> int:
    config = json.loads((model / "config.json").read_bytes()) if (model / "config.json").exists() else {}
    window: int = context or config.get("text_config", config).get("max_position_embeddings", 16384)
    return min(window - 4096 if window > 4096 else window // 2, 16384)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name, kind in [("url", str), ("name", str), ("model", Path), ("questions", Path)]:
        parser.add_argument(name, type=kind)
    for name in ["context", "max_tokens", "conc", "limit"]:
        parser.add_argument(name, type=int)
    args = parser.parse_args()

    chat = Chat(
        model=args.name,
        base_url=f"{args.url}/v1/chat/completions",
        num_concurrent=args.conc,
        eos_string="</s>",
        max_retries=5,
        timeout=1800,
        tokenized_requests=False,
    )
    budget = args.max_tokens or output_budget(args.model, args.context)
    tracker = EvaluationTracker(output_path="lm_eval/gsm8k.json")
    results = lm_eval.simple_evaluate(
        model=chat,
        tasks=[task(args.questions)],
        limit=args.limit or None,
        gen_kwargs={"max_tokens": budget, "temperature": 0, "top_p": 1},
        apply_chat_template=True,
        # InferenceX's lm-eval is from before this became the default.
        fewshot_as_multiturn=False,
        evaluation_tracker=tracker,
    )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    tracker.save_results_samples(task_name="gsm8k", samples=samples["gsm8k"])


main()
