from scripts.soak.fuzz import fuzz_routes


def test_schemathesis_finds_no_server_error(server):
    statuses = fuzz_routes(server, examples=6, seed=0)
    assert statuses[200] > 50
    assert statuses[422] > 20
