/* A service's connections, and the bytes that libzmq holds for each.
 *
 * libzmq bounds neither: it counts messages, and takes in a message of any number of frames before
 * it shows one. So what the kernel has moved over a TCP connection is set against what the service
 * has served and answered, and past a budget the connection that holds the most is closed.
 * Connections are named by their descriptors. Any thread may call. */
#pragma once

#include "protocol/wire.h"

typedef enum { GB_PORT_REQUESTS, GB_PORT_EVENTS, GB_PORTS } gb_port;

typedef struct gb_traffic gb_traffic;

gb_traffic *gb_traffic_new(void);
void gb_traffic_destroy(gb_traffic **trafficp);

void gb_traffic_set_open(gb_traffic *traffic, gb_port port, int fd, bool open);
size_t gb_traffic_connections(gb_traffic *traffic);
bool gb_traffic_has_subscribers(gb_traffic *traffic);

void gb_traffic_served(gb_traffic *traffic, int fd, const gb_msg *request);
/* It may close other connections to make room. */
void gb_traffic_answered(gb_traffic *traffic, int fd, size_t bytes);

/* A retryable refusal until libzmq has freed most of the replies of connections that were closed.
 */
gb_status gb_traffic_check_room(gb_traffic *traffic, gb_error *err);

/* Closes connections until the rest are within the budgets. */
void gb_traffic_enforce(gb_traffic *traffic);

void gb_traffic_close_all(gb_traffic *traffic, gb_port port);
