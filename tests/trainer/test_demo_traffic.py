from kgserve.store.database import get_current_time, open_database
from kgserve.store.online.experiments import get_running_experiment, list_experiments
from kgserve.store.online.results import read_results
from kgserve.store.online.served import DAY
from kgserve.store.online.traffic import count_lists_by_hour, read_traffic
from kgserve.trainer.demo.shop import write_shop
from kgserve.trainer.demo.traffic import add_traffic
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.run import run_import
from kgserve.trainer.importing.session import InputFiles


def test_add_traffic_records_30_days_and_stopped_experiment(sqlite_settings, tmp_path):
    run_import(sqlite_settings, InputFiles(*([path] for path in write_shop(tmp_path))), ImportOptions())
    add_traffic(sqlite_settings)
    with open_database(sqlite_settings) as database:
        traffic = read_traffic(database, get_current_time() - 30 * DAY)
        assert 0.05 < traffic.click_through < 0.2
        assert 0.01 < traffic.fallback_rate < 0.1
        assert len({hour.start // DAY for hour in count_lists_by_hour(database, 0)}) >= 30
        assert get_running_experiment(database) is None
        control, live = read_results(database, *list_experiments(database))
        assert min(control.users, live.users) > 100
        assert live.click_through.value > control.click_through.value
