# On a merge: deploy the stacks that are not production, and if all succeed, those that are.
name: Apply

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

# A later merge waits. Cancelling a deployment would leave a lock and pending operations.
concurrency:
  group: apply
  cancel-in-progress: false

jobs:
  # GitHub makes a missing environment on the spot, with no protection. So see first that no pull request can
  # get what deploys, and that production waits for a person.
  check:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          # This job has no environment, so it sees just the secrets that every branch sees.
          SHARED: ${{ secrets.PULUMI_ACCESS_TOKEN != '' || secrets.DIGITALOCEAN_TOKEN != '' }}
          APPROVAL: ${{ vars.PRODUCTION_APPROVAL }}
        run: |
          status=0
          refuse() { echo "::error::$*"; status=1; }
          if [[ $SHARED == true ]]; then
            refuse "any pull request can read PULUMI_ACCESS_TOKEN or DIGITALOCEAN_TOKEN; move it from the" \
              "repository's or organization's secrets to the deploying environments, and rotate it"
          fi
          stacks=$(nodepools stacks)
          production=$(nodepools stacks --production)
          limited='"deployment_branch_policy": *[{]'
          for stack in $stacks; do
            if ! settings=$(gh api "repos/$GITHUB_REPOSITORY/environments/$stack"); then
              refuse "cannot read the environment $stack; make it, and limit it to the branch main"
              continue
            fi
            if [[ ! $settings =~ $limited ]]; then
              refuse "any branch can use the environment $stack; limit it to the branch main"
            fi
            if [[ $APPROVAL != none && $settings != *'"required_reviewers"'* ]] && grep -qxF -- "$stack" <<< "$production"; then
              refuse "the environment $stack has no required reviewer; add one, or if a merge is approval" \
                "enough, set the repository's variable PRODUCTION_APPROVAL to none"
            fi
          done
          exit "$status"

  dev:
    needs: check
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/fleet.yml
    with:
      command: up
      stacks: --no-production
    secrets:
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}

  prod:
    needs: [check, dev]
    # Spelt out, so that a project with no other stacks deploys too.
    if: ${{ github.ref == 'refs/heads/main' && !failure() && !cancelled() }}
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/fleet.yml
    with:
      command: up
      stacks: --production
    secrets:
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}
