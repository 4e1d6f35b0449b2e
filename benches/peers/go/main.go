// One run of franz-go. It takes the flags of `Job`, and prints a `Measured`.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var flags = map[string]string{}

func number(name string) float64 {
	value, err := strconv.ParseFloat(flags[name], 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A size of 0 gives nils.
func pool(size string, count int) [][]byte {
	all := make([][]byte, count)
	for at := 0; at < count && number(size) > 0; at++ {
		all[at] = make([]byte, int(number(size)))
		rand.Read(all[at])
	}
	return all
}

func topicNames() (names []string) {
	if number("topics") == 1 {
		return []string{flags["topic"]}
	}
	for n := range int(number("topics")) {
		names = append(names, fmt.Sprintf("%s-%d", flags["topic"], n))
	}
	return
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	for _, argument := range os.Args[1:] {
		name, value, _ := strings.Cut(argument[2:], "=")
		flags[name] = value
	}
	options := []kgo.Opt{kgo.SeedBrokers(strings.Split(flags["bootstrap"], ",")...)}
	if flags["defaults"] != "true" {
		options = append(options,
			kgo.ProducerLinger(time.Duration(number("linger-ms"))*time.Millisecond),
			// franz-go refuses a record that is larger than a batch.
			kgo.ProducerBatchMaxBytes(int32(max(number("batch-size"), number("value-bytes")+1024))),
			kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.MaxBufferedBytes(32<<20),
			kgo.MaxBufferedRecords(int(number("way"))),
		)
	}
	topics := topicNames()
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	keys, values := pool("key-bytes", 1<<16), pool("value-bytes", (2<<20)/int(number("value-bytes")))
	records := sync.Pool{New: func() any { return new(kgo.Record) }}
	var acknowledged atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err == nil {
			acknowledged.Add(1)
		}
		records.Put(record)
	}
	send := func(length string) (sent int) {
		for start, seconds := time.Now(), number(length); time.Since(start).Seconds() < seconds; {
			for range 256 {
				record := records.Get().(*kgo.Record)
				*record = kgo.Record{Topic: topics[sent%len(topics)], Key: keys[sent%len(keys)], Value: values[sent%len(values)]}
				client.Produce(context.Background(), record, count)
				sent++
			}
		}
		client.Flush(context.Background())
		return
	}
	warmUp := send("warm-up-seconds")
	start, cpu := time.Now(), cpuSeconds()
	timed := send("seconds")
	fmt.Printf(`{"sent":%d,"acknowledged":%d,"timed":%d,"seconds":%f,"cpu_seconds":%f}`+"\n",
		warmUp+timed, acknowledged.Load(), timed, time.Since(start).Seconds(), cpuSeconds()-cpu)
}
