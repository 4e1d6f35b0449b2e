// One run of a quiet service on franz-go. It takes the flags of `Plan`, and prints a `Usage`.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func coresUsed(work func()) float64 {
	cpuNanos := func() int64 {
		var usage syscall.Rusage
		syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start, cpu := time.Now(), cpuNanos()
	work()
	return float64(cpuNanos()-cpu) / float64(time.Since(start))
}

func newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func main() {
	bootstrap := flag.String("bootstrap", "", "")
	topic := flag.String("topic", "", "")
	warmUpSeconds := flag.Int("warm-up-seconds", 0, "")
	seconds := flag.Int("seconds", 0, "")
	flag.Parse()
	origin := time.Now()

	var lock sync.Mutex
	arrivals := make([][2]time.Duration, 0, (*warmUpSeconds+*seconds)*10_000)
	consumer := newClient(kgo.SeedBrokers(*bootstrap), kgo.ConsumerGroup(*topic), kgo.ConsumeTopics(*topic))
	go func() {
		for {
			consumer.PollFetches(context.Background()).EachRecord(func(record *kgo.Record) {
				sentAt := time.Duration(binary.BigEndian.Uint64(record.Value))
				lock.Lock()
				arrivals = append(arrivals, [2]time.Duration{sentAt, time.Since(origin)})
				lock.Unlock()
			})
		}
	}()

	producer := newClient(kgo.SeedBrokers(*bootstrap), kgo.DefaultProduceTopic(*topic),
		kgo.ProducerLinger(5*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
	records := sync.Pool{New: func() any { return &kgo.Record{Key: make([]byte, 16), Value: make([]byte, 100)} }}
	var acknowledged atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err == nil {
			acknowledged.Add(1)
		}
		records.Put(record)
	}
	sendFor := func(seconds int) {
		start := time.Now()
		for tick := 1; tick <= seconds*1000; tick++ {
			for range 10 {
				record := records.Get().(*kgo.Record)
				*record = kgo.Record{Key: record.Key, Value: record.Value}
				binary.BigEndian.PutUint64(record.Key, rand.Uint64())
				binary.BigEndian.PutUint64(record.Value, uint64(time.Since(origin)))
				producer.Produce(context.Background(), record, count)
			}
			time.Sleep(time.Duration(tick)*time.Millisecond - time.Since(start))
		}
	}
	sendFor(*warmUpSeconds)
	timedFrom := time.Since(origin)
	paced := coresUsed(func() { sendFor(*seconds) })
	time.Sleep(time.Second)
	idle := coresUsed(func() { time.Sleep(time.Duration(*seconds) * time.Second) })

	lock.Lock()
	var latencies []time.Duration
	for _, arrival := range arrivals {
		if arrival[0] >= timedFrom {
			latencies = append(latencies, arrival[1]-arrival[0])
		}
	}
	slices.Sort(latencies)
	micros := func(percent int) int64 { return latencies[len(latencies)*percent/100].Microseconds() }
	fmt.Printf(`{"acknowledged":%d,"received":%d,"paced_cores":%f,"idle_cores":%f,"p50_micros":%d,"p99_micros":%d}`+"\n",
		acknowledged.Load(), len(arrivals), paced, idle, micros(50), micros(99))
}
