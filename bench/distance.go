package main

// Disks and links as a cloud has them.

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// slowSyncs goes before a node's command. The tracer stops the node only for its syncs, and is no parent of it.
// Kafka runs without it: Kafka waits for no sync, and tracing makes a JVM many times slower.
var slowSyncs = []string{
	"strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null",
	"--trace=fsync,fdatasync", "--inject=fsync,fdatasync:delay_enter=2ms",
}

func slowDisks(c *cluster) {
	c.warm(nil, func(t *topic) {
		c.notePaced("2 ms syncs, ", t.writeAtAPace(scaled(15_000)), targets{p99: 2})
	})
	c.warm(nil, inTurns("2 ms syncs, 32 writers", 32, 1, 30_000, targets{turnsRate: 1.6}))
}

// oneWay is half of the round trip between two zones.
const oneWay = time.Millisecond

// relay passes connections on to an address, with a delay each way, until its listener is closed.
func relay(to string, there, back time.Duration) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", to); err != nil {
				_ = near.Close()
			} else {
				go delay(near, far, there)
				go delay(far, near, back)
			}
		}
	}()
	return listener
}

func delay(from, to net.Conn, by time.Duration) {
	if by == 0 {
		_, _ = io.Copy(to, from)
		_ = to.Close()
		return
	}
	type packet struct {
		bytes []byte
		due   time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		alarm := newAlarm()
		defer alarm.file.Close()
		for it := range packets {
			alarm.await(it.due)
			_, _ = to.Write(it.bytes)
		}
		_ = to.Close()
	}()
	defer close(packets)
	buffer := make([]byte, 64<<10)
	for count, err := from.Read(buffer); err == nil; count, err = from.Read(buffer) {
		packets <- packet{append([]byte(nil), buffer[:count]...), time.Now().Add(by)}
	}
}

// An alarm is a timerfd, which Go polls like a socket. Go's own timers are up to a millisecond late. A sleep in a
// system call keeps one of Go's processors, so on two cores two sleeping links would hold up all the others.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() alarm {
	descriptor := must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	return alarm{descriptor, os.NewFile(uintptr(descriptor), "alarm")}
}

func (a alarm) await(due time.Time) {
	if wait := time.Until(due); wait > 0 {
		check(unix.TimerfdSettime(a.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
		must(a.file.Read(make([]byte, 8)))
	}
}

func medianMs(step func()) float64 {
	times := make(latencies, 500)
	for index := range times {
		time.Sleep(time.Millisecond)
		began := time.Now()
		step()
		times[index] = time.Since(began)
	}
	return times.percentile(50)
}

// roundTripMs is what a relay really takes.
func roundTripMs() float64 {
	echo := must(net.Listen("tcp", "127.0.0.1:0"))
	defer echo.Close()
	link := relay(echo.Addr().String(), oneWay, oneWay)
	defer link.Close()
	near := must(net.Dial("tcp", link.Addr().String()))
	defer near.Close()
	far := must(echo.Accept())
	defer far.Close()
	go func() { _, _ = io.Copy(far, far) }()
	bytes := make([]byte, 1024)
	return medianMs(func() {
		must(near.Write(bytes))
		must(io.ReadFull(near, bytes))
	})
}

// syncMs is the time for writing 1 KiB over a file's old bytes, and syncing it.
func syncMs() float64 {
	file := must(os.Create(filepath.Join(*output, "sync-probe")))
	defer os.Remove(file.Name())
	defer file.Close()
	return medianMs(func() {
		must(file.WriteAt(value(0, 1024), 0))
		check(syscall.Fdatasync(int(file.Fd())))
	})
}

// zones has the client beside every leader, and each broker a round trip from the others.
func zones(c *cluster) {
	roundTrip, sync := roundTripMs(), syncMs()
	c.warm(nil, func(t *topic) {
		p50 := t.writeAtAPace(scaled(15_000)).acknowledged.percentile(50)
		c.note(less("2 ms between zones: acknowledgement p50, ms", 0), p50)
		c.note(less("2 ms between zones: one round trip, ms", 0), roundTrip)
		c.note(less("2 ms between zones: one sync, ms", 0), sync)
		c.note(less("2 ms between zones: round trips in that p50 besides the sync, to be at most 1.3", 0), (p50-sync)/roundTrip)
	})
}
