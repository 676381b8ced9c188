"""The manual matches the product."""

import re

import variables_page
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.resolve import all_variables

REPOSITORY = variables_page.PAGE.parents[1]


def test_the_variables_page_is_current_and_complete():
    page = variables_page.PAGE.read_text()
    assert page == variables_page.render(), variables_page.__doc__
    assert [variable.name for variable in all_variables() if f"| `{variable.name}` |" not in page] == []


def test_every_link_between_pages_leads_somewhere():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
