"""Children: the fork server, limits, and ending process trees. Internal.

    host              threads and all, so it is never forked
      | one socket: a byte and some descriptors per request
    fork server       small, single-threaded, holds the preloaded modules
      | fork
    supervisor        one per job: adopts orphans, keeps the limits, ends the tree
      | fork
    child             forked ahead of need; calls the estimator, or becomes a command

Each job has two sockets from the host to its supervisor. The job goes down
one. On the other, the control socket, an `Ending` comes back. A byte going down
it means "stop now", as does end-of-file, when the host has died. End-of-file
coming back means that every process of the job is gone.

A child can itself be a host. Its supervisor then forks a server for it, so that the whole picture
repeats below, within the outer job's limits.

The host's death is seen on a socket, because `PR_SET_PDEATHSIG` would fire when a thread ends.
"""
