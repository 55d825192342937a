"""`jaxconv llmexport`: the flags of MNN's llmexport.py, translated to those of `convert`."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

import jaxconv
from jaxconv.cli import display, options
from jaxconv.cli.chat import print_reply
from jaxconv.cli.convert import print_conversion
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import read_settings
from jaxconv.recipe import DEFAULT_BITS, DEFAULT_BLOCK

_RULE_KEYS = {"bits": "bits", "block_size": "block", "symmetric": "sym"}
_OPTION = re.compile(r"`(\w+)`|(?<![\w-])--([a-z][a-z-]*)\b")


@contextmanager
def _in_its_own_flags() -> Iterator[None]:
    """Errors name the options of `convert`, which are not the ones that were typed."""
    try:
        yield
    except JaxconvError as error:
        flags = {option.name: option.opts[0] for option in llmexport.params}
        flags |= {
            "embed_bits": "--embed_bit",
            "tokenizer": "--tokenizer_path",
            "lora": "--lora_path",
        }

        def flag(match: re.Match[str]) -> str:
            return flags.get((match[1] or match[2]).replace("-", "_"), match[0])

        message = re.sub(r"^recipe: ", "", _OPTION.sub(flag, str(error)))
        raise JaxconvError(message) from None


@click.command()
@click.option("--path", required=True, help="The source: a folder or hub id.")
@click.option("--dst_path", type=options.FILE, default="model", help="The output. Default ./model.")
@click.option("--export", help="The format to write: mnn or onnx.")
@click.option("--tokenizer_path", help="As --tokenizer.")
@click.option("--quant_bit", "bits", type=int, help="As --bits.")
@click.option("--quant_block", "block", type=int, help="As --block.")
@click.option("--lm_quant_bit", "head_bits", type=int, help="As --head-bits.")
@click.option("--lm_quant_block", "head_block", type=int, help="As --head-block.")
@options.switch("--sym", "As --sym.")
@click.option("--scale_bit", "scale_bits", type=int, help="As --scale-bits.")
@click.option("--embed_bit", default=16, help="For an embedding that has its own file.")
@click.option("--seperate_embed", "separate_embed", is_flag=True, help="As --separate-embed.")
@click.option("--visual_quant_bit", "visual_bits", type=int, help="As --visual-bits.")
@click.option("--visual_quant_block", "visual_block", type=int, help="As --visual-block.")
@options.switch("--visual_sym", "As --visual-sym.")
@options.switch("--text_only", "As --text-only.")
@click.option("--quant_config", type=options.FILE, help="JSON, by operator name.")
@options.switch("--hqq", "As --method hqq.")
@options.switch("--awq", "As --method awq.")
@click.option("--calib_data", "calib", help="As --calib.")
@click.option("--gptq_path", help="Take the weights from here.")
@click.option("--lora_path", help="As --lora.")
@options.switch("--lora_split", "As --lora-split.")
@click.option("--test", help="Answer this, in the runtime.")
@click.option("--runtime", help="The oldest MNN: 3.6 or 3.4.")
@options.switch("--force", "Replace an earlier output.")
@_in_its_own_flags()
@explaining_os_errors()
def llmexport(
    path: str,
    dst_path: Path,
    export: str | None,
    tokenizer_path: str | None,
    embed_bit: int,
    quant_config: Path | None,
    hqq: bool,
    awq: bool,
    gptq_path: str | None,
    lora_path: str | None,
    lora_split: bool,
    test: str | None,
    force: bool,
    **scheme: Any,
) -> None:
    """Convert with the flags of MNN's llmexport.py."""
    if export is None and test is None:
        raise JaxconvError(
            "there is nothing to do: give --export mnn or onnx, or --test with a question"
        )
    if export not in (None, "mnn", "onnx"):
        raise JaxconvError(f"--export must be mnn or onnx, not {export!r}")
    if hqq and awq:
        raise JaxconvError("give --hqq or --awq, not both")
    asked = {
        key: value for key, value in scheme.items() if value is not None and value is not False
    }
    recipe: dict[str, Any] = {"bits": DEFAULT_BITS, "block": DEFAULT_BLOCK}
    if gptq_path:  # its layers keep their codes, so the defaults are for the head alone
        recipe = {f"head_{key}": asked.get(key, usual) for key, usual in recipe.items()}
    recipe |= asked
    if hqq or awq:
        recipe["method"] = "hqq" if hqq else "awq"
    if quant_config:
        recipe["rule"] = _rules(quant_config)
    convert = partial(
        jaxconv.convert,
        gptq_path or path,
        tokenizer=tokenizer_path or (gptq_path and path),
        lora=lora_path,
        lora_split=lora_split,
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "model"
        if export is None:  # the question is then one for the unquantized model
            convert(output, bits=16, text_only=asked.get("text_only"))
        else:
            # A tied embedding ignores this flag, where ours would give it a file.
            planned = embed_bit != 16 and convert(output, to=export, recipe=recipe, dry_run=True)
            if planned and any(tensor.name == "embed_tokens" for tensor in planned.tensors):
                recipe["embed_bits"] = embed_bit
            output = dst_path
            with display.progress_bar(quiet=False) as progress:
                result = convert(output, to=export, recipe=recipe, force=force, progress=progress)
            print_conversion(result)
        if test is not None:
            adapter = "lora" if lora_split else None
            print_reply(jaxconv.Conversation(output, greedy=True, lora=adapter), test)


def _rules(path: Path) -> list[dict[str, Any]]:
    from jaxconv.targets.mnn.names import module_name

    rules = []
    for operator, settings in read_settings(path).items():
        if not isinstance(settings, dict) or settings.keys() - _RULE_KEYS.keys():
            raise JaxconvError(f"{path}: {operator} may set only {', '.join(_RULE_KEYS)}")
        options = {_RULE_KEYS[key]: value for key, value in settings.items()}
        rules.append({"match": glob.escape(module_name(operator)), **options})
    return rules
