"""The faults. Each strikes a whole cluster, and has mended what it broke when it returns."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from fault_site import ETCD, MERGER_PORT
from harness import wait_for

MOST_SHARDS = 3
# For how long a fault lasts if the cluster need not get around it.
BRIEF_SECONDS = 2.5


class Faults:
    def __init__(self, site, load, rng):
        self.site, self.load, self.rng = site, load, rng

    def _aim(self, target):
        """Waits for a moment at which calls are under way."""
        print("   ", target, flush=True)
        self.load.hurry(0.1)
        time.sleep(self.rng.uniform(0.01, 0.06))
        return target

    def _copy(self, merger, primary=None):
        shard = None if merger else self.rng.randrange(self.site.shard_count)
        leader = wait_for(lambda: self.site.primary(shard), "a primary")
        others = [copy for copy in self.site.group(shard) if copy is not leader]
        wants_primary = primary or self.rng.random() < 0.75
        return self._aim(leader if wants_primary else self.rng.choice(others))

    def _any_copy(self):
        return self._copy(merger=self.rng.random() < 0.4)

    def _host(self):
        return self._aim(self.rng.choice(self.site.hosts))

    def _others(self, host):
        return [other for other in self.site.hosts if other is not host]

    def _outlive(self, copies):
        """Waits until the cluster goes on without them."""
        self.load.wait_for_round()
        wait_for(lambda: not set(copies) & set(self.site.in_sync()), "their removal", interval=0.1)

    def _on(self, host):
        return [copy for copy in self.site.copies if copy.host is host]

    def _isolate(self, host):
        host.drop("")
        self.site.cut_switch_from(host)
        for other in self._others(host):
            other.drop(f"ip saddr {host.address}")

    def kill(self):
        copy = self._any_copy()
        copy.kill()
        self._outlive([copy])
        copy.start()

    def kill_and_restart_at_once(self):
        copy = self._any_copy()
        copy.kill()
        copy.start()

    def sigterm(self):
        copy = self._any_copy()
        assert copy.stop() == 0, copy.log[-2000:]
        self._outlive([copy])
        copy.start()

    def lost_directory(self):
        copy = self._any_copy()
        copy.kill()
        copy.wipe()
        if self.rng.random() < 0.5:
            self._outlive([copy])
        copy.start()

    def lost_machine(self):
        """It goes silent without closing a connection, and comes back empty."""
        host = self._host()
        self._isolate(host)
        for copy in self._on(host):
            copy.kill()
            copy.wipe()
        self._outlive(self._on(host))
        self.site.mend_network()
        for copy in self._on(host):
            copy.start()

    def machine_cut_off(self):
        host = self._host()
        self._isolate(host)
        self._outlive(self._on(host))
        self.site.mend_network()

    def machine_reached_only_by_clients(self):
        host = self._host()
        host.drop(f"ip saddr {ETCD}")
        for other in self._others(host):
            host.drop(f"ip saddr {other.address}")
            other.drop(f"ip saddr {host.address}")
        self._outlive(self._on(host))
        self.site.mend_network()

    def one_way_partition(self):
        """The machine hears nothing, or nobody hears it."""
        host = self._host()
        if self.rng.random() < 0.5:
            host.drop("")
        else:
            self.site.cut_switch_from(host)
            for other in self._others(host):
                other.drop(f"ip saddr {host.address}")
        self._outlive(self._on(host))
        self.site.mend_network()

    def two_machines_parted(self):
        host = self._host()
        host.drop(f"ip saddr {self.rng.choice(self._others(host)).address}")
        time.sleep(BRIEF_SECONDS)
        self.site.mend_network()

    def cut_from_authority(self):
        """A machine's merger can't reach etcd, or its shards the other mergers."""
        merger = self.rng.random() < 0.5
        host = self._copy(merger, primary=True).host
        if merger:
            self.site.cut_etcd_from(host)
        for other in [] if merger else self._others(host):
            other.drop(f"ip saddr {host.address} tcp dport {MERGER_PORT}")
        time.sleep(BRIEF_SECONDS)
        self.site.mend_network()

    def _pause_until_replaced(self, merger):
        copy = self._copy(merger, primary=True)
        copy.process.send_signal(signal.SIGSTOP)
        self._outlive([copy])
        assert self.site.primary(copy.shard) is not copy
        self.load.wait_for_round()  # so that what it has is stale
        copy.process.send_signal(signal.SIGCONT)

    def shard_wakes_after_replacement(self):
        self._pause_until_replaced(merger=False)

    def merger_wakes_after_replacement(self):
        self._pause_until_replaced(merger=True)

    def pause_near_the_lease(self):
        copy = self._any_copy()
        copy.process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, BRIEF_SECONDS))
        copy.process.send_signal(signal.SIGCONT)

    def etcd_away(self):
        self._aim("etcd")
        self.site.etcd.stop()
        time.sleep(BRIEF_SECONDS)
        self.load.wait_for_round()
        self.site.etcd.start()

    def _reshard(self, disturb):
        site, before = self.site, self.site.shard_count
        count = self.rng.choice([n for n in range(1, MOST_SHARDS + 1) if n != before])
        for shard in range(before, count):
            site.add_shard(shard)
        site.wait_until_whole()
        self._aim(f"{before} to {count} shards")
        with ThreadPoolExecutor(1) as pool:
            resharding = pool.submit(site.cli, "reshard", count)
            disturb()
            resharding.result()
        site.shard_count = count
        for shard in range(count, before):
            site.remove_shard(shard)

    def reshard(self):
        self._reshard(lambda: self.load.hurry(0.5))

    def reshard_with_a_kill(self):
        def kill():
            shard = self.rng.choice(self.site.copies).shard
            time.sleep(self.rng.uniform(0, 0.4))
            copy = self._aim(self.site.primary(shard) or self.site.group(shard)[0])
            copy.kill()
            if self.rng.random() < 0.5:
                self.load.wait_for_round()
            copy.start()

        self._reshard(kill)


KINDS = [name for name in vars(Faults) if not name.startswith("_")]
