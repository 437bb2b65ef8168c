# Each night: fail the job of every stack whose pools were changed by hand.
name: Drift

on:
  schedule:
    - cron: 23 3 * * *
  workflow_dispatch:

permissions: {}

# Not the group of Apply: a run that joins a group cancels the one that is waiting in it.
concurrency:
  group: drift
  cancel-in-progress: false

jobs:
  drift:
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/fleet.yml
    with:
      command: drift
    secrets:
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
      PULUMI_PREVIEW_TOKEN: ${{ secrets.PULUMI_PREVIEW_TOKEN }}
      DIGITALOCEAN_PREVIEW_TOKEN: ${{ secrets.DIGITALOCEAN_PREVIEW_TOKEN }}
