"""A template is a program, and must not run for ever."""

import pytest

from jaxconv.sources.tokenizer.chat_template import TemplateFailure, render


@pytest.mark.parametrize(
    "template",
    [
        "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{{ 'a' * 10000000000 }}",
        "{{ 9 ** 999999999 }}",
    ],
)
def test_a_runaway_template_is_stopped(template):
    with pytest.raises(TemplateFailure, match="limit of 200,000 steps"):
        render(template, [], {})
    assert render("{% for n in range(3) %}{{ loop.last * 2 ** n }}{% endfor %}", [], {}) == "004"
