import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.recipe import Recipe, Rule, Settings

TEXT = '# mine\nbits = 3\nhead-bits = 8\n\n[[rule]]\nmatch = "*.down_proj"\nsym = true\n'
PARSED = Recipe(bits=3, head_bits=8, rules=(Rule("*.down_proj", Settings(sym=True)),))


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n")])
def test_a_recipe_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "r.toml").write_bytes(text.encode())
    assert Recipe.load(tmp_path / "r.toml", {"bits": None}) == PARSED


def test_the_stored_form_reads_back():
    assert Recipe.parse(PARSED.document(), "jaxconv.json") == PARSED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bist = 4", "unknown key `bist`; did you mean `bits`"),
        ("bits = 12", "`bits` must be one of"),
        ('bits = "4"', "`bits` must be one of"),
        ("bits = true", "`bits` must be one of"),
        ("block = -1", "`block` must be a whole number"),
        ('sym = "false"', "`sym` must be true or false"),
        ("bits = ", "not valid TOML"),
        ('[[rules]]\nmatch = "*"', "did you mean `rule`"),
        ('[rule]\nmatch = "*"', r"\[\[rule\]\]"),
        ("[[rule]]\nbits = 8", "rule 1: needs a pattern"),
        ('[[rule]]\nmatch = "*"\nhead_bits = 8', "rule 1: unknown key `head_bits`"),
        ('[[rule]]\nmatch = "down_proj"\nbits = 8', "matches no matrix"),
    ],
)
def test_a_mistake_is_named(llama, tmp_path, out, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(JaxconvError, match=message):
        jaxconv.convert(llama.folder, out, recipe=tmp_path / "r.toml", dry_run=True)
