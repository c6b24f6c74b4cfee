from nunchi_actors.rules.window import Sieve


def test_it_never_forgets_an_id_and_mostly_knows_a_new_one():
    sieve, added = Sieve(), [f"discord:message:{n}" for n in range(5000)]
    for event_id in added:
        sieve.add(event_id)
    assert all(map(sieve.may_hold, added))
    assert sum(sieve.may_hold(f"discord:message:{n}") for n in range(5000, 10_000)) < 100
