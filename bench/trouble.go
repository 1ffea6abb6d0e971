package main

// What a node costs that is slow or frozen, and how often a node that is well is taken for one.

import (
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func trouble(c *cluster) {
	worst := 0.0
	for _, victim := range c.nodes {
		topic := c.create(usualPartitions, c.nodes[0], nil)
		victim.stutterDuring(func() { worst = max(worst, topic.writeAtAPace(scaled(30_000)).acknowledged.percentile(99)) })
		topic.awaitWhole()
		topic.delete()
	}
	c.note(less("One node stops for 300 ms in every 400: p99 of 1,000 records/s, ms", 30), worst)

	next := func(of *node) *node { return c.nodes[of.id%3] }
	follower := next(c.activeController())
	c.note(less("A follower freezes: longest wait, s", 30), c.create(1, next(follower), nil).longestWait(follower))
	follower = c.activeController()
	c.note(less("A follower that is the active controller freezes: longest wait, s", 10),
		c.create(1, next(follower), nil).longestWait(follower))
}

func (n *node) stutterDuring(load func()) {
	var isOver atomic.Bool
	var stutter sync.WaitGroup
	stutter.Go(func() {
		for !isOver.Load() {
			n.signal(syscall.SIGSTOP)
			time.Sleep(300 * time.Millisecond)
			n.signal(syscall.SIGCONT)
			time.Sleep(100 * time.Millisecond)
		}
	})
	load()
	isOver.Store(true)
	stutter.Wait()
}

// longestWait writes one record at a time, and freezes the follower halfway.
func (t *topic) longestWait(follower *node) (seconds float64) {
	const count = 200
	client, first := t.connect(), t.take(count, 100)
	defer client.Close()
	for number := range count {
		began := time.Now()
		if number == count/2 {
			follower.signal(syscall.SIGSTOP)
		}
		check(client.ProduceSync(ctx, t.record(first+number, 0)).FirstErr())
		if number >= count/2 {
			seconds = max(seconds, time.Since(began).Seconds())
		}
	}
	follower.signal(syscall.SIGCONT)
	t.awaitBrokers()
	t.awaitWhole()
	t.readBack()
	return seconds
}

var impairment = regexp.MustCompile(`broker \d+ is (slow|silent)[a-z ]*: it`)

// withoutFaults also counts how often Highwater found a broker slow or silent during a part that has no fault.
func withoutFaults(name string, part func(*cluster)) func(*cluster) {
	count := func(c *cluster) (found int) {
		for _, node := range c.nodes {
			found += len(impairment.FindAll(must(os.ReadFile(node.stem+".log")), -1))
		}
		return found
	}
	return func(c *cluster) {
		before := count(c)
		part(c)
		if !c.isKafka {
			c.note(less("False evictions during "+name, 0), float64(count(c)-before))
		}
	}
}
