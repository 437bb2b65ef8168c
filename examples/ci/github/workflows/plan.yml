# On a pull request: check the stack files, plan every stack, and keep one comment up to date.
# If you add a `paths` filter, list the files that stacks extend, and policies/, too.
name: Plan

on: pull_request

permissions: {}

concurrency:
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  validate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - run: nodepools validate --format github

  plan:
    # A preview runs the pull request's code with credentials, so a fork gets none.
    if: github.event.pull_request.head.repo.full_name == github.repository
    permissions:
      contents: read
      id-token: write
    uses: ./.github/workflows/fleet.yml
    with:
      command: plan
    secrets:
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
      PULUMI_PREVIEW_TOKEN: ${{ secrets.PULUMI_PREVIEW_TOKEN }}
      DIGITALOCEAN_PREVIEW_TOKEN: ${{ secrets.DIGITALOCEAN_PREVIEW_TOKEN }}

  # The only job that can write. It checks nothing out, and installs nothing.
  comment:
    needs: plan
    if: ${{ !cancelled() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: plan-*
          merge-multiple: true
      - shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          RESULT: ${{ needs.plan.result }}
        run: |
          export MARK='<!-- nodepools-plan -->'
          run="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          printf '%s\n' "$MARK" "Plan of $COMMIT: **$RESULT** ([details]($run))" > comment.md
          shopt -s nullglob
          left_out=0
          for plan in plan-*.md; do
            if (( $(cat comment.md "$plan" | wc -c) < 65000 )); then
              { echo; cat "$plan"; } >> comment.md
            else
              left_out=$((left_out + 1))
            fi
          done
          if (( left_out )); then
            printf '\n**Stacks that do not fit here: %s.** The details have them all.\n' "$left_out" >> comment.md
          fi

          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api "$issues/$NUMBER/comments" --paginate --jq "$ours" | tail -n 1)
          if [[ $id ]]; then
            gh api "$issues/comments/$id" --method PATCH --field body=@comment.md --silent
          else
            gh api "$issues/$NUMBER/comments" --method POST --field body=@comment.md --silent
          fi
