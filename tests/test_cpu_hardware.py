"""What needs a PMU, on the make-believe one of tests/stand_in/pmu.cpp. Its figures are never measurements."""

import errno
import os
import sys

import pytest

from support import StandIn

pytestmark = pytest.mark.usefixtures("perf_event")
CPUS = sorted(os.sched_getaffinity(0))
HARDWARE, RAW, ATOM, CONTROLLER = 0, 4, 10, 20
SKYLAKE_SP = "cpu:type:x86,ven0000fam0006mod0055:feature:,0000"
BURN = "import os, time\ndef burn(until):\n    while time.process_time() < until: sum(range(10000))\n"


class Machine:
    def __init__(self, runner):
        self.runner = runner
        self.write("devices/system/cpu/modalias", SKYLAKE_SP)

    def write(self, path, text):
        file = self.runner.folder / "sys" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")

    def unit(self, name, type, **files):
        formats = {"format/event": "config:0-7,32-35", "format/umask": "config:8-15"}
        for path, text in ({"type": type} | formats | files).items():
            self.write(f"bus/event_source/devices/{name}/{path}", text)
        return self

    def controllers(self):
        events = {"events/cas_count_read": "event=0x04,umask=0x03", "events/cas_count_write": "event=0x04,umask=0x0c"}
        for index in range(2):
            self.unit(f"uncore_imc_{index}", CONTROLLER + index, cpumask=CPUS[0], **events)
        return self

    def environment(self, **settings):
        return {
            "LD_PRELOAD": str(StandIn.FOLDER / "libpmu.so"),
            "SYSFS_PATH": str(self.runner.folder / "sys"),
            "STAND_IN_LOG": str(self.runner.folder / "opened"),
        } | {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}

    def count(self, events, program="burn(0.2)", **settings):
        """`events` is the value of --events, or a list of flags."""
        flags = ["--events", events] if isinstance(events, str) else events
        self.runner("run", *flags, "--", sys.executable, "-c", BURN + program, env=self.environment(**settings))
        self.report = self.runner.saved()
        return self.report["totals"]["counters"]

    def opened(self):
        """The type, config and processor of each event."""
        return {event[:3] for event in self.log()}

    def log(self):
        return [tuple(map(int, line.split())) for line in (self.runner.folder / "opened").read_text().splitlines()]


@pytest.fixture
def machine(runner):
    return Machine(runner)


def test_the_default_events(machine):
    totals = machine.unit("cpu", RAW).count("default")
    assert {event[:2] for event in machine.opened()} == {(HARDWARE, 0), (HARDWARE, 1), (RAW, 0x412E)}
    assert totals["cycles"] == pytest.approx(totals["task-clock"], rel=0.05)
    assert totals["dram-bytes-estimate"] == 64 * totals["llc-misses"]
    model = machine.report.model()
    assert model["counters"]["cycles"] == pytest.approx(totals["cycles"], rel=0.15)
    assert model["ipc"] == pytest.approx(1, rel=0.1)
    assert not machine.report.note("counters_scaled")


@pytest.mark.parametrize(
    "files",
    [
        {"devices/system/cpu/modalias": SKYLAKE_SP + ",009F"},
        {"devices/system/cpu/modalias": "", "class/dmi/id/sys_vendor": "Amazon EC2"},
        {"devices/system/cpu/online": "0-191"},
    ],
    ids=["x86 guest", "Arm guest", "192 processors"],
)
def test_where_sampling_is_costly_the_default_is_only_totals(machine, files):
    machine.unit("cpu", RAW).count(["--stacks"], "")
    sampling_events = int(machine.report["facts"]["perf_events_per_thread"])
    processors = len({cpu for _, _, cpu in machine.opened()})
    assert sampling_events == 7 * processors
    (machine.runner.folder / "opened").unlink()
    for path, text in files.items():
        machine.write(path, text)
    totals = machine.count(["--stacks"])
    assert {cpu for _, _, cpu in machine.opened()} == {-1}
    assert int(machine.report["facts"]["perf_events_per_thread"]) == 4 * processors + 3
    assert totals["cycles"] == pytest.approx(totals["task-clock"], rel=0.05)
    assert machine.report.model()["counters"]["cycles"] is None
    machine.count("default")
    assert machine.report.model()["counters"]["cycles"] > 0


def test_samples_keep_to_their_share_of_the_budget(machine):
    totals = machine.unit("cpu", RAW).count(["--events", "flops", "--max-size", "1M"], "burn(2)")
    events = machine.runner("dump", machine.runner.out).stdout
    assert events.count('"cpu_count"') < 4000, "10,000 were taken"
    assert float(machine.report["facts"]["cpu_sample_stride"]) > 2
    assert machine.report.model()["counters"]["flops"] == pytest.approx(totals["flops"], rel=0.15)


def test_throttling_is_recorded_as_a_loss(machine):
    machine.unit("cpu", RAW).count("cycles", throttled=1)
    assert machine.report.note("perf_throttled")
    assert '"throttled":true' in machine.runner("dump", machine.runner.out).stdout


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="libpfm4 has the events of one architecture only")
def test_an_event_of_libpfm4_keeps_its_third_word(machine):
    """This event's filter of nodes, `nf`, goes in config2."""
    env = machine.unit("uncore_cbox_0", CONTROLLER, cpumask=CPUS[0]).environment()
    event = "ivbep_unc_cbo0::UNC_C_TOR_INSERTS:NID_ALL:nf=2"
    machine.runner("run", "--events", event, "--", "true", env=env | {"LIBPFM_ENCODE_INACTIVE": "1"})
    assert {config2 for *_, config2 in machine.log()} == {2}


def test_multiplexing(machine):
    totals = machine.unit("cpu", RAW).count("cycles,instructions,llc-misses", shares="1=0.25 412e=0")
    assert totals["instructions"] == pytest.approx(4 * totals["cycles"], rel=0.05)
    assert machine.report.model()["ipc"] == pytest.approx(4, rel=0.1)
    assert totals["llc-misses"] is None
    assert "instructions" in machine.report.note("counters_scaled")


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two processors")
def test_the_two_kinds_of_core_are_summed_and_not_scaled(machine):
    machine.unit("cpu_core", RAW, cpus=CPUS[0]).unit("cpu_atom", ATOM, cpus=",".join(map(str, CPUS[1:])))
    moves = f"os.sched_setaffinity(0, [{CPUS[0]}]); burn(0.3); os.sched_setaffinity(0, [{CPUS[1]}]); burn(0.5)"
    totals = machine.count("cycles", moves)
    assert totals["cycles"] == pytest.approx(totals["task-clock"], rel=0.05)
    assert not machine.report.note("counters_scaled")
    assert machine.opened() == {(HARDWARE, (ATOM if cpu != CPUS[0] else RAW) << 32, cpu) for cpu in CPUS}


def test_flops_are_weighted_by_the_width_of_each_instruction(machine):
    totals = machine.unit("cpu", RAW).count("flops")
    assert totals["flops"] == pytest.approx((1 + 2 + 4 + 8 + 16) * totals["task-clock"], rel=0.05)


@pytest.mark.parametrize(
    ("file", "identity", "configs"),
    [
        ("modalias", "cpu:type:x86,ven0002fam0019mod0001:feature:", {0x0F03}),
        ("modalias", "cpu:type:x86,ven0002fam0019mod0011:feature:", {0x1F03}),
        ("cpu0/regs/identification/midr_el1", "0x00000000411fd401", {0x80C0, 0x80C1}),
    ],
    ids=["Zen 3", "Zen 4", "Neoverse V1"],
)
def test_the_processor_chooses_the_events(machine, file, identity, configs):
    machine.write("devices/system/cpu/modalias", "")
    machine.write(f"devices/system/cpu/{file}", identity)
    machine.unit("cpu", RAW).count("flops", "")
    assert {config for _, config, _ in machine.opened()} == configs


def test_flops_and_dram_where_no_events_are_known(machine):
    machine.write("devices/system/cpu/modalias", "cpu:type:x86,ven0005fam0007mod0001:feature:")
    totals = machine.unit("cpu", RAW).count("flops,dram", "")
    assert "flops" not in totals
    assert "dram-bytes-estimate" in totals
    assert "flops were not counted" in machine.report.note("event_unavailable")
    assert "DRAM bytes were not measured" in machine.report.note("event_unavailable")


def test_memory_controllers(machine):
    machine.unit("cpu", RAW).controllers().count("dram", "burn(0.3)")
    assert machine.opened() >= {(CONTROLLER + index, config, CPUS[0]) for index in (0, 1) for config in (0x304, 0xC04)}
    model = machine.report.model()
    assert model["counters"]["dram-read-bytes"] == pytest.approx(2 * 64 * model["duration_us"], rel=0.1)
    assert "dram-bytes-estimate" not in model["counters"]


def test_events_by_their_terms(machine):
    totals = machine.unit("cpu", RAW).controllers().count("cpu/event=0x1c7,umask=2/,uncore_imc/cas_count_read/", "")
    assert {event[:2] for event in machine.opened()} == {(RAW, 1 << 32 | 0x2C7), (20, 0x304), (21, 0x304)}
    assert "cpu/event=0x1c7,umask=2/" in totals


def test_a_unit_that_cannot_sample_is_polled(machine):
    totals = machine.unit("cpu", RAW).count("cycles", no_sampling=1)
    assert [each["method"] for each in machine.report["counters"] if each["name"] == "cycles"] == ["polled"]
    assert machine.report.model()["counters"]["cycles"] == pytest.approx(totals["task-clock"], rel=0.15)


def test_no_pmu(machine):
    assert set(machine.count("default", "", pmu_errno=errno.ENOENT)) == {
        "task-clock",
        "context-switches",
        "page-faults",
    }
    assert "cycles, instructions, llc-misses could not be counted" in machine.report.note("no_pmu")


def test_memory_controllers_that_are_not_permitted(machine):
    machine.unit("cpu", RAW).controllers().count("dram", "", pmu_errno=errno.EACCES)
    assert "perf_event_paranoid=0" in machine.report.note("event_refused")


@pytest.mark.parametrize(
    ("error", "hint"),
    [(errno.EACCES, "sysctl kernel.perf_event_paranoid"), (errno.EPERM, "--cap-add"), (errno.ENOENT, "gVisor")],
)
def test_perf_event_is_refused_altogether(machine, error, hint):
    environment = machine.environment(errno=error)
    report = machine.runner.profile("nn.Linear(8, 16)(torch.ones(4, 8))", flags=["--stacks"], env=environment)
    assert hint in report.note("no_perf")
    assert hint in machine.runner.result.stderr
    assert (report.model()["matmul_flops"], report.model()["counters"]) == (1024, {})
