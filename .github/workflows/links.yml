# On its own, so that a publisher's outage never blocks the book.
name: Check outside links

on:
  push:
    branches: [main]
  # GitHub disables this workflow after 60 days without activity in the repository.
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  links:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m book.links
