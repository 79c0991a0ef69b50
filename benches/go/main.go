// Contender runs redsync for the benchmark. See benches/rust/src/order.rs for its orders.
package main

import (
	"bufio"
	"fmt"
	"log"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

type order struct {
	library, port, name     string
	threads, names          int
	hold, pause, start, end int64
}

func now() int64 { return time.Now().UnixNano() }

func contend(locks *redsync.Redsync, o order, thread int) [][3]int64 {
	options := []redsync.Option{redsync.WithTries(math.MaxInt)}
	if o.library == "redsync-1ms" {
		options = append(options, redsync.WithRetryDelay(time.Millisecond))
	}
	mutex := locks.NewMutex(fmt.Sprint(o.name, thread%o.names), options...)
	var holds [][3]int64
	time.Sleep(time.Duration(o.start - now()))
	for asked := now(); asked < o.end; asked = now() {
		if err := mutex.Lock(); err != nil {
			log.Fatal(err)
		}
		entered := now()
		time.Sleep(time.Duration(o.hold))
		holds = append(holds, [3]int64{asked, entered, now()})
		if _, err := mutex.Unlock(); err != nil {
			log.Fatal(err)
		}
		time.Sleep(time.Duration(o.pause))
	}
	return holds
}

func main() {
	clients := map[string]*redsync.Redsync{}
	out := bufio.NewWriter(os.Stdout)
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		var o order
		if _, err := fmt.Fscan(strings.NewReader(lines.Text()), &o.library, &o.port, &o.name,
			&o.threads, &o.names, &o.hold, &o.pause, &o.start, &o.end); err != nil {
			log.Fatal(err)
		}
		if clients[o.port] == nil {
			client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + o.port, PoolSize: 64})
			clients[o.port] = redsync.New(goredis.NewPool(client))
		}
		results := make([][][3]int64, o.threads)
		var group sync.WaitGroup
		for thread := range results {
			group.Go(func() { results[thread] = contend(clients[o.port], o, thread) })
		}
		group.Wait()
		for thread, holds := range results {
			for _, hold := range holds {
				fmt.Fprintln(out, thread%o.names, "alone", hold[0], hold[1], hold[2])
			}
		}
		if err := out.Flush(); err != nil {
			log.Fatal(err)
		}
	}
}
