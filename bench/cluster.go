package main

// Three nodes of either broker on loopback, and what they cost.

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

type settings map[string]string

func (s settings) save(path string) {
	var file strings.Builder
	for name, value := range s {
		fmt.Fprintf(&file, "%s=%s\n", name, value)
	}
	check(os.WriteFile(path, []byte(file.String()), 0o644))
}

type broker struct {
	name    string
	isKafka bool
	extra   settings
}

var (
	kafka     = broker{name: "Kafka", isKafka: true}
	highwater = broker{name: "Highwater"}
	// natsJetStream takes none of Kafka's settings or clients.
	natsJetStream = broker{name: "NATS JetStream, synced"}
	// hastyKafka has Highwater's heartbeat and session.
	hastyKafka = broker{"Kafka, 2 s sessions", true, settings{
		"broker.heartbeat.interval.ms": "250", "broker.session.timeout.ms": "2000",
	}}
)

// eagerRetention would cost an idle Kafka with many partitions far more than its default does.
var eagerRetention = settings{"log.retention.check.interval.ms": "500", "log.initial.task.delay.ms": "1000"}

// The flags of Kafka's own start script.
const jvmFlags = "-Xms1g -Xmx1g -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 " +
	"-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 " +
	// A compiler thread that ended would take its time with it.
	"-XX:-UseDynamicNumberOfCompilerThreads"

func java(jars string, arguments ...string) []string {
	common := []string{"java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", "target/clients/" + jars + "/*"}
	return append(common, arguments...)
}

type node struct {
	id      int32
	address string
	// monitor is where it serves metrics, if it does.
	monitor string
	// stem is the path of its data, and with an ending of its settings and its log.
	stem    string
	process *exec.Cmd
}

type cluster struct {
	broker
	nodes []*node
	// wrapper goes before the command of each of Highwater's nodes.
	wrapper []string
	relays  []net.Listener
	admin   *kgo.Client
	topics  int
	found   *results
}

// freeAddresses are below the ports that the kernel lends out, so that nothing takes a stopped node's.
func freeAddresses(count int) (free []string) {
	for port := 21000; len(free) < count; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			free = append(free, listener.Addr().String())
			check(listener.Close())
		}
	}
	return free
}

// newCluster writes the settings and formats the disks, and starts nothing.
func newCluster(broker broker, of suite, found *results) *cluster {
	c, addresses := &cluster{broker: broker, wrapper: of.wrapper, found: found}, freeAddresses(12)
	check(os.MkdirAll(*output, 0o755))
	size, prefix := 3, "/node-"
	if of.isSource {
		size, prefix = 1, "/source-"
	}
	var voters []string
	for index := range size {
		voters = append(voters, fmt.Sprint(index+1, "@", addresses[6+index]))
	}
	for index := range size {
		id, client, peer, controller := index+1, addresses[index], addresses[3+index], addresses[6+index]
		node := &node{id: int32(id), address: client, stem: must(filepath.Abs(fmt.Sprint(*output, prefix, id)))}
		all := settings{
			"node.id":                        fmt.Sprint(id),
			"broker.rack":                    fmt.Sprint("zone-", id),
			"process.roles":                  "broker,controller",
			"log.dirs":                       node.stem,
			"listeners":                      fmt.Sprintf("CLIENT://%s,PEER://%s,CONTROLLER://%s", client, peer, controller),
			"listener.security.protocol.map": "CLIENT:PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"inter.broker.listener.name":     "PEER",
			"controller.listener.names":      "CONTROLLER",
			"controller.quorum.voters":       strings.Join(voters, ","),
			"min.insync.replicas":            "2",
			// A deleted topic must free its disk before the next load. Kafka ignores this setting.
			"log.deletion.grace.ms":        "0",
			"auto.leader.rebalance.enable": "false",
			"log.segment.delete.delay.ms":  "100",
		}
		maps.Copy(all, broker.extra)
		maps.Copy(all, of.extra)
		if of.hasZones {
			c.relays = append(c.relays, relay(peer, oneWay, oneWay))
			all["advertised.listeners"] = fmt.Sprintf("CLIENT://%s,PEER://%s", client, c.relays[index].Addr())
		}
		if of.hasMetrics {
			node.monitor = addresses[9+index]
			all["http.listener"] = node.monitor
		}
		check(os.RemoveAll(node.stem))
		check(os.RemoveAll(node.stem + ".log"))
		all.save(node.stem + ".properties")
		if broker.isKafka {
			run(java("kafka", "kafka.tools.StorageTool", "format", "-t", "bench", "-c", node.stem+".properties"))
		}
		c.nodes = append(c.nodes, node)
	}
	c.admin = c.connect()
	return c
}

// command makes a process that dies with this one.
func command(words []string) *exec.Cmd {
	process := exec.Command(words[0], words[1:]...)
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	process.Stderr = os.Stderr
	return process
}

func run(words []string) string {
	return string(must(command(words).Output()))
}

func (c *cluster) start(nodes ...*node) {
	for _, node := range nodes {
		words := slices.Concat(c.wrapper, []string{*highwaterPath, "serve"})
		if c.isKafka {
			words = java("kafka", append(strings.Fields(jvmFlags), "kafka.Kafka")...)
		}
		node.launch(words)
	}
}

// launch gives the node's settings to that command.
func (n *node) launch(words []string) {
	n.spawn(append(words, n.stem+".properties"))
}

func (n *node) spawn(words []string) {
	log := must(os.OpenFile(n.stem+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644))
	n.process = command(words)
	n.process.Stdout, n.process.Stderr = log, log
	check(n.process.Start())
	check(log.Close())
}

func (n *node) signal(signal syscall.Signal) {
	check(n.process.Process.Signal(signal))
}

func (n *node) awaitExit() {
	_ = n.process.Wait()
	n.process = nil
}

func (c *cluster) kill(nodes ...*node) {
	for _, node := range nodes {
		node.signal(syscall.SIGKILL)
		node.awaitExit()
	}
}

func (c *cluster) remove() {
	c.admin.Close()
	c.kill(c.nodes...)
	for _, relay := range c.relays {
		check(relay.Close())
	}
	for _, node := range c.nodes {
		check(os.RemoveAll(node.stem))
	}
	syscall.Sync()
}

func (c *cluster) servers() (addresses []string) {
	for _, node := range c.nodes {
		addresses = append(addresses, node.address)
	}
	return addresses
}

// cpuSeconds is the user and system time of the nodes' processes so far.
func (c *cluster) cpuSeconds() float64 {
	return c.sumTimes("stat", "")
}

func (c *cluster) compilerSeconds() float64 {
	return c.sumTimes("task/*/stat", "CompilerThre")
}

func (c *cluster) sumTimes(files, nameHolds string) (seconds float64) {
	const ticksPerSecond = 100
	for _, node := range c.nodes {
		for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/%s", node.process.Process.Pid, files))) {
			// A thread may have ended since.
			stat, _ := os.ReadFile(path)
			if name, rest, found := strings.Cut(string(stat), ") "); found && strings.Contains(name, nameHolds) {
				for _, ticks := range strings.Fields(rest)[11:13] {
					seconds += must(strconv.ParseFloat(ticks, 64)) / ticksPerSecond
				}
			}
		}
	}
	return seconds
}

// memoryMiB is the resident memory, without mapped files.
func (n *node) memoryMiB() float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", n.process.Process.Pid)))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

// memoryMiB is the largest node's.
func (c *cluster) memoryMiB() (most float64) {
	for _, node := range c.nodes {
		most = max(most, node.memoryMiB())
	}
	return most
}

// totalMemoryMiB does not depend on which node leads what.
func (c *cluster) totalMemoryMiB() (sum float64) {
	for _, node := range c.nodes {
		sum += node.memoryMiB()
	}
	return sum
}

// evictFromCache makes the next read of a topic come from the device.
func (c *cluster) evictFromCache(topic *topic) {
	syscall.Sync()
	for _, node := range c.nodes {
		for _, path := range must(filepath.Glob(node.stem + "/" + topic.name + "-*/*.log")) {
			run([]string{"dd", "if=" + path, "iflag=nocache", "count=0", "status=none"})
		}
	}
}
