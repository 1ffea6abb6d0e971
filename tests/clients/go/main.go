// The three Go clients in one program. Its first argument names the client.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

type client interface {
	produce(servers []string, topic string, lines <-chan []byte)
	consume(servers []string, topic, group string, seen *tally)
}

func main() {
	client := map[string]client{"franz-go": franzGo{}, "sarama": saramaGo{}, "kafka-go": kafkaGo{}}[os.Args[1]]
	verb, servers, topic := os.Args[2], strings.Split(os.Args[3], ","), os.Args[4]
	if verb == "produce" {
		client.produce(servers, topic, input())
		return
	}
	count, err := strconv.Atoi(os.Args[6])
	check(err)
	client.consume(servers, topic, os.Args[5], &tally{count, map[string]bool{}})
}

func input() <-chan []byte {
	lines := make(chan []byte)
	go func() {
		scanner := bufio.NewScanner(os.Stdin)
		for scanner.Scan() {
			lines <- []byte(scanner.Text())
		}
		check(scanner.Err())
		close(lines)
	}()
	return lines
}

// A tally prints records, and counts their different values.
type tally struct {
	wanted int
	values map[string]bool
}

func (t *tally) add(partition int, value []byte) {
	fmt.Printf("%d %s\n", partition, value)
	t.values[string(value)] = true
}

func (t *tally) isComplete() bool {
	return len(t.values) >= t.wanted
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
