/* Usage: slow_switch PORTS MICROSECONDS
 *
 * Makes the TUN devices port0, port1 and so on, and hands each IPv4 packet, that much later, to the
 * port that the last byte of its destination numbers from 1. It stands in for netem, which many
 * kernels lack. Packets stay whole up to 64 KiB, as with offloading, so that it needs little CPU.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_PORTS = 254,
    QUEUE = 1024,
    IP_HEADER = sizeof(struct virtio_net_hdr),
    PORT_BYTE = IP_HEADER + 19,
};

typedef struct {
    int64_t due;
    size_t size;
    uint8_t bytes[IP_HEADER + 65536];
} packet;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int open_port(int number)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    snprintf(request.ifr_name, sizeof request.ifr_name, "port%d", number);
    const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 ||
        ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) < 0)
        err(1, "can't make %s", request.ifr_name);
    return fd;
}

int main(int argc, char **argv)
{
    const long count = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MAX_PORTS)
        errx(2, "usage: slow_switch PORTS MICROSECONDS");
    const int64_t delay = 1000 * strtol(argv[2], NULL, 10);
    static struct pollfd ports[MAX_PORTS];
    for (int i = 0; i < count; i++)
        ports[i] = (struct pollfd){open_port(i), POLLIN, 0};
    puts("ready");
    fflush(stdout);

    static packet queue[QUEUE];
    for (size_t first = 0, end = 0;;) {
        for (; first < end && queue[first % QUEUE].due <= now(); first++) {
            const packet *next = &queue[first % QUEUE];
            if (write(ports[next->bytes[PORT_BYTE] - 1].fd, next->bytes, next->size) < 0)
                warn("lost a packet");
        }
        if (first == end)
            first = end = 0; /* to stay in the cache */
        const int64_t left = first < end ? queue[first % QUEUE].due - now() : 1000000000;
        const struct timespec wait = {left / 1000000000, left > 0 ? left % 1000000000 : 0};
        if (ppoll(ports, end - first < QUEUE ? (nfds_t)count : 0, &wait, NULL) <= 0)
            continue;
        for (int i = 0; i < count; i++)
            while (ports[i].revents && end - first < QUEUE) {
                packet *next = &queue[end % QUEUE];
                const ssize_t size = read(ports[i].fd, next->bytes, sizeof next->bytes);
                if (size <= PORT_BYTE)
                    break;
                const int to = next->bytes[PORT_BYTE];
                next->size = (size_t)size;
                next->due = now() + delay;
                end += next->bytes[IP_HEADER] >> 4 == 4 && to >= 1 && to <= count;
            }
    }
}
