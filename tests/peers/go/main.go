// Peer is a redsync client that obeys orders. Arguments: ports with commas between them, and lease in ms.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	ctx := context.Background()
	var client *redis.Client
	var pools []redsyncredis.Pool
	for _, port := range strings.Split(os.Args[1], ",") {
		client = redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port})
		pools = append(pools, goredis.NewPool(client))
	}
	lease := redsync.WithExpiry(must(time.ParseDuration(os.Args[2] + "ms")))
	mutex := redsync.New(pools...).NewMutex("lock", lease, redsync.WithTries(math.MaxInt))
	fmt.Println("ready")
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println("done") {
		switch order, times, _ := strings.Cut(orders.Text(), " "); order {
		case "lock":
			check(mutex.Lock())
		case "unlock":
			must(mutex.Unlock())
		case "count":
			for range must(strconv.Atoi(times)) {
				check(mutex.Lock())
				value := must(client.IncrBy(ctx, "counter", 0).Result())
				time.Sleep(time.Millisecond)
				check(client.Set(ctx, "counter", value+1, 0).Err())
				must(mutex.Unlock())
			}
		default:
			log.Fatalf("unknown order %q", order)
		}
	}
}
