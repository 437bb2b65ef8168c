# Each week: fail the job of every stack that lacks a patch, a node image or an add-on, or whose support is ending.
# The job's summary has the edit that takes each.
name: Outdated

on:
  schedule:
    - cron: 41 4 * * 1
  workflow_dispatch:

permissions: {}

concurrency:
  group: outdated
  cancel-in-progress: false

jobs:
  outdated:
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/fleet.yml
    with:
      command: outdated
    secrets:
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
      PULUMI_PREVIEW_TOKEN: ${{ secrets.PULUMI_PREVIEW_TOKEN }}
      DIGITALOCEAN_PREVIEW_TOKEN: ${{ secrets.DIGITALOCEAN_PREVIEW_TOKEN }}
