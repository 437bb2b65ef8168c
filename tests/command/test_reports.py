"""Plans as people read them."""

import html
import io
import random
import re

from markdown_it import MarkdownIt
from rich.console import Console

from nodepools.run.report import ClusterReport, Disruption, WorkloadFate, WorkloadMove
from nodepools.run.upgrade_report import Change, ClusterUpgrade
from nodepools.spec.findings import ConfigError, Finding
from nodepools.spec.grants import Grant
from nodepools_cli.api import ClusterPlan, ClusterStatus, Drift, Plan, PoolPlan, Violation
from nodepools_cli.api.cost import Cost, base_cost, pool_cost
from nodepools_cli.api.plan import Cause, Step
from nodepools_cli.render import markdown, terminal
from nodepools_cli.render.plan import layout
from tests.command.previews import problem

ODD = "<b>[red]x[/red] | `y` *z* @team [a](http://b)"


def cluster(name, *pools):
    return ClusterPlan(
        name=name, cloud="azure", action="none", base_usd=Cost(), base_usd_before=Cost(), pools=list(pools)
    )


def pool(name, action="update", value="b", cost=Cost(10, 20)):  # noqa: B008
    return PoolPlan(
        name=name,
        action=action,
        cloud_name=name,
        monthly_usd=cost,
        monthly_usd_before=Cost(5, 5),
        nodes=2,
        causes=[Cause("tags.note", "a", value)],
    )


def in_terminal(plan):
    out = io.StringIO()
    terminal.show(layout([plan]), terminal.console(out))
    return out.getvalue()


def as_html(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


def test_users_text_stays_text():
    plan = Plan(stack="dev", clusters=[cluster("shop", pool("app", value=ODD))])
    page = as_html(markdown.comment(layout([plan])))
    assert page.count("<td") == 6 and f"<code>{html.escape(ODD)}</code></td>" in page
    assert ODD in in_terminal(plan)


def test_only_what_markdown_would_act_on_is_escaped():
    plain = "Standard_D4s_v5: a -> b & [c, d] costs $12.00! (#one) < 3"
    assert markdown.escape(plain) == plain
    assert markdown.escape("set `a: <b>`, not *c*") == r"set `a: <b>`, not \*c\*"
    assert markdown.escape("ask @team, see #12 :key: http://x") == "ask `@team`, see `#12` `:key:` `http://x`"


def test_no_text_becomes_markup_or_a_mention():
    pieces = [*"\\`*_~|<>[]()!&;$ a", "``", " ", "<b>", "&lt;", "](x)", "@x", "#1", "</code>"]
    choose = random.Random(1)
    for _ in range(500):
        text = "x " + "".join(choose.choices(pieces, k=choose.randint(1, 10))) + " x"
        for frame in ("{}", "| h |\n|---|\n| {} |"):
            page = as_html(frame.format(markdown.escape(text)))
            inner = re.search(r"<(p|td)>(.*)</\1>", page)[2]
            assert not re.search("<|@x|#1", re.sub("<code>[^<]*</code>", "", inner)), text
            shown = html.unescape(re.sub("</?code>", "", inner))
            assert re.sub("[` ]", "", shown) == re.sub("[` ]", "", text)


def test_fifty_clusters_fit_in_a_comment_with_the_gravest_lines_kept():
    clusters = [cluster(f"c{n}", *(pool(f"p{m}", value=f"{m}" * 100) for m in range(10))) for n in range(50)]
    clusters[-1].pools.append(pool("doomed", "delete"))
    text = markdown.comment(layout([Plan(stack="prod", clusters=clusters)]))
    assert len(text) < 65_536 and "| doomed | delete |" in text
    assert "1 pool to delete, 500 pools to update" in text and "more lines do not fit" in text


def test_an_unknown_price_is_unknown_and_so_is_its_total():
    unknown = pool_cost("azure", {"size": ["Standard_Unheard_Of"], "min": 1, "max": 2})[0]
    assert unknown == Cost(None, None)
    assert "cost: Unknown" in in_terminal(
        Plan(stack="dev", clusters=[cluster("shop", pool("a"), pool("b", cost=unknown))])
    )


def test_each_clouds_month():
    assert pool_cost("digitalocean", {"size": ["s-4vcpu-8gb"], "min": 1, "max": 3})[0] == Cost(48, 144)
    assert pool_cost("aws", {"size": ["m5.large", "t3.medium"], "min": 1, "max": 2})[0] == Cost(30.37, 140.16)
    assert base_cost({"cloud": "digitalocean", "digitalocean": {"ha": True}}) == Cost(52, 52)
    assert (
        base_cost({"cloud": "azure", "azure": {"tier": "standard"}})
        == base_cost({"cloud": "aws"})
        == Cost(73, 73)
    )
    assert base_cost({"cloud": "aws", "existing": True}) == base_cost({"cloud": "azure"}) == Cost(0, 0)


def test_a_policy_that_could_not_run_fails_the_plan():
    assert Plan(stack="dev", violations=[Violation("a", "advisory", "", "too small")]).ok
    assert not Plan(
        stack="dev", violations=[Violation("a", "advisory", "", "can't run policy 'a' during preview")]
    ).ok


def test_the_headline_has_the_gravest_first():
    shop = cluster("shop", pool("app", "replace"), pool("idle", "none"))
    shop.pools[0].renewed_by = ["size"]
    shop.blockers = [problem("shop/web", "no eviction is allowed")]
    shop.moves, shop.peak_nodes = [WorkloadMove(workload="shop/web", pool="app", pods=3)], 7
    shop.fates = [WorkloadFate(workload="shop/web", pool="app", pods=3, fate="moves")]
    shop.irreversible, shop.access = ["It is for good."], [Grant("ann", "cluster-admin")]
    shop.upgrade = ClusterUpgrade(extended_support_usd_before=365)
    for text in (
        in_terminal(Plan(stack="dev", clusters=[shop])),
        markdown.comment(layout([Plan(stack="dev", clusters=[shop])])),
    ):
        places = [
            text.index(part)
            for part in (
                "Stack dev: 1 blocker. 1 pool to replace.",
                "shop/web on shop/app: no eviction is allowed",
                "It is for good.",
                "Changing `size` replaces 2 nodes of shop/app, with 3 pods to move.",
                "On shop, ann gains cluster-admin.",
                "+$10.00 to +$30.00 a month",
                "extended-support charge of $365.00 a month ends.",
            )
        ]
        assert places == sorted(places)
        assert "moves 3 pods: 3 of shop/web" in text and "peaks at 7 nodes" in text


def test_like_changes_share_a_line_and_no_deletion_is_folded():
    shop = cluster("shop", *(pool(name, "roll") for name in "abc"), pool("d", "roll", "other"))
    for each in shop.pools:
        each.renewed_by, each.image = ["tags.note"], Change(before="old-1", after="new-2")
    shop.action, shop.causes = "update", shop.pools[0].causes
    shop.steps = [
        Step(op, f"Subnet {op}-{n}", ("tags",), "Subnet") for op in ("update", "delete") for n in range(6)
    ]
    for text in (
        in_terminal(Plan(stack="dev", clusters=[shop])),
        markdown.comment(layout([Plan(stack="dev", clusters=[shop])])),
    ):
        assert "Changing `tags.note` rolls all 8 nodes of shop." in text
        assert re.search(r"a, b, c\D+6\b", text) and text.count("because of the cluster's `tags.note`") == 1
        assert text.count("old-1") == text.count("new-2") == 2
        assert "update tags of 6 Subnet" in text and "update-0" not in text
        assert all(f"Subnet delete-{n}" in text for n in range(6))


def test_a_shrink_of_every_pool_counts_only_the_nodes_that_go():
    shop = cluster("shop", pool("a"), pool("b"))
    for each in shop.pools:
        each.nodes_to_remove = [f"{each.name}-1"]
    assert "Shrinking removes 2 nodes of shop." in in_terminal(Plan(stack="dev", clusters=[shop]))


def test_what_the_program_also_logs_is_said_once():
    shop = cluster("shop", pool("app"))
    disruption = Disruption(pool="app", reason="the taint evicts")
    shop.pools[0].evicts_outside_budgets, shop.disrupted = True, [disruption]
    drift = Drift(cluster="shop", pool="app", cloud_name="app", kind="changed", differences=["min is 9"])
    report = ClusterReport(key="shop", cloud="azure", name="", drift=[drift], disruptions=[disruption])
    report.retained = ["old-1"]
    logged = {item.sentence: item for item in report.warnings()}
    plan = Plan(stack="dev", clusters=[shop], drift=report.drift, warnings=list(logged), reported=logged)
    text = in_terminal(plan)
    for part in ("the taint evicts", "outside their disruption budgets", "min is 9", "--refresh", "old-1"):
        assert text.count(part) == 1


def test_a_refusal_is_its_findings_alone():
    findings = [Finding("error", "x", ("shop", key), "put it back") for key in ("region", "name")]
    error = str(ConfigError(findings))
    plan = Plan(stack="dev", errors=[error], findings={error: list(map(str, findings))})
    assert in_terminal(plan).strip().split("\n") == [
        "Stack dev: Refused.",
        "error: clusters.shop.region: put it back",
        "error: clusters.shop.name: put it back",
    ]


def test_a_violation_leads_with_its_finding():
    ours = Violation("imdsv2", "advisory", "", 'The description.\nPool "app" allows IMDSv1.')
    theirs = Violation("buckets", "advisory", "", "Buckets are private.\nlogs is public")
    assert str(ours) == 'imdsv2: Pool "app" allows IMDSv1.'
    assert str(theirs) == "buckets: logs is public (Buckets are private.)"


def test_a_narrow_terminal_wraps_between_words_and_under_the_label():
    shop = cluster("shop", *(pool(f"pool-number-{n}", "replace") for n in range(9)))
    out = Console(file=io.StringIO(), width=60, force_terminal=True, color_system=None)
    terminal.show(layout([Plan(stack="dev", clusters=[shop], warnings=["word " * 9 + "`a: b c`"])]), out)
    text = out.file.getvalue()
    assert max(map(len, text.split("\n"))) <= 60 and "\n         `a: b c`\n" in text
    assert all(f" pool-number-{n}" in text for n in range(9))


def test_users_text_cannot_start_a_line_or_steer_the_terminal():
    plan = Plan(
        stack="dev",
        clusters=[cluster("shop", pool("app", value="x\ny\x1b[2J"))],
        warnings=["one\nerror: two\x9b"],
    )
    text = in_terminal(plan)
    assert r"x\ny\x1b[2J" in text and "warning: one\n         error: two\\x9b\n" in text
    assert all(line.isprintable() for line in markdown.comment(layout([plan])).split("\n"))


def test_status_and_drift_have_the_json_of_the_first_release():
    settings = {"size": ["a", "b"], "taints": ["t:NoSchedule"], "labels": {"k": "v"}}
    live = {"name": "app", "cloudName": "app1", "inConfig": True, "role": "user", "nodes": 2, "status": "ok"}
    report = {"key": "main", "cloud": "aws", "name": "shop", "owner": "me", "id": "1", "version": "1.34"}
    report |= {"successors": {}, "starts": {"app1": 2}, "released": [], "disruptions": []}
    report["pools"] = [live | {"id": "2", "settings": settings}]
    report["drift"] = [
        {"cluster": "main", "pool": "app", "cloud_name": "app1", "kind": "changed", "differences": ["x"]}
    ]
    unknown = {"version": None, "image": None, "min": 2, "max": 2, "karpenter": None}
    report = ClusterReport.model_validate(report)
    assert ClusterStatus.from_report(report).to_json() == {
        "name": "main",
        "cloud": "aws",
        "cloudName": "shop",
        "version": "1.34",
        "pools": [live | {"size": "a,b", "taints": ["t:NoSchedule"], "labels": {"k": "v"}} | unknown],
    }
    assert [item.to_json() for item in report.drift] == [
        {"cluster": "main", "pool": "app", "cloudName": "app1", "kind": "changed", "differences": ["x"]}
    ]
