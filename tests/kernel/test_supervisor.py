import pytest
import trio

from nunchi_actors.supervisors.supervisor import Budget, Child, GaveUp, Supervisor


def children(log, names="abc"):
    def child(name):
        async def run(*, task_status):
            await trio.sleep(1)
            log.append(f"+{name}")
            task_status.started()
            try:
                await trio.sleep_forever()
            finally:
                log.append(f"-{name}")

        return Child(name, run)

    return [child(name) for name in names]


@pytest.mark.parametrize(
    ("strategy", "restart"),
    [
        ("one_for_one", "-b +b"),
        ("rest_for_one", "-b -c +b +c"),
        ("one_for_all", "-b -c -a +a +b +c"),
    ],
)
async def test_children_start_in_order_and_stop_in_reverse(autojump_clock, strategy, restart):
    log = []
    supervisor = Supervisor("test", children(log), strategy)
    async with trio.open_nursery() as nursery:
        await nursery.start(supervisor.run)
        supervisor.kill("b")
        await trio.sleep(10)
        assert [node.restarts for node in supervisor.tree().children] == [0, 1, 0]
        nursery.cancel_scope.cancel()
    assert " ".join(log) == f"+a +b +c {restart} -c -b -a"


@pytest.mark.parametrize(("uptime", "gives_up"), [(0, True), (31, False)])
async def test_the_budget_is_a_sliding_window(autojump_clock, uptime, gives_up):
    starts = []

    async def crashes(*, task_status):
        starts.append(trio.current_time())
        task_status.started()
        await trio.sleep(uptime)
        raise OSError("again")

    budget = Budget(restarts=2, period_seconds=60, first_delay_seconds=1)
    supervisor = Supervisor("test", [Child("a", crashes)], budget=budget)
    if gives_up:
        with pytest.raises(GaveUp, match="again"):
            await supervisor.run()
        assert starts == [0, 1, 3]
    else:
        with trio.move_on_after(1000):
            await supervisor.run()
        assert len(starts) > 20
