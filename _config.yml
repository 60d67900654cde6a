# Build with `python -m book.build`, which runs the notebooks first and works on a copy.
title: Joint embedding of disparate dissimilarities
author: The jofc contributors
copyright: ""

execute:
  execute_notebooks: "off"
  stderr_output: error

html:
  favicon: _static/favicon.svg

parse:
  myst_enable_extensions: [amsmath, dollarmath]

sphinx:
  config:
    # Listed in full to leave out sphinx_thebe, which throws a script error on every page.
    extensions:
      - book.examples
      - jupyter_book
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.mathjax
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    language: en
    templates_path: [_templates]

    html_context:
      default_mode: auto  # unset, it logs an error on a first visit
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []  # or there are two search boxes
      footer_content_items: [author.html]
      search_bar_text: Search this book

    copybutton_prompt_text: '>>> |\.\.\. '
    copybutton_prompt_is_regexp: true
    mathjax3_config:
      options:
        menuOptions:
          settings: {inTabOrder: false}  # or every formula is a tab stop

    myst_heading_anchors: 3
    nb_merge_streams: true  # or timing decides how printed text is split into boxes
    nb_render_markdown_format: myst

    bibtex_bibfiles: [book/references.bib]
    bibtex_default_style: plain
    bibtex_reference_style: author_year

    # Types stay plain text: as references, "array of shape (n, d)" would fail the strict build.
    autodoc_typehints: none
    autodoc_member_order: bysource
    napoleon_google_docstring: false
    napoleon_use_param: false
    napoleon_use_rtype: false
    napoleon_use_keyword: false
    napoleon_custom_sections: [[Attributes, params_style]]
    nitpick_ignore_regex: [["py:exc", ".*(Error|Warning)"]]
