vcl 4.1;

backend relays {
    .host = "web:4873";
}

sub vcl_init {
    # From Linux 6.17 on, a process's table of futexes is sized by its cores. With a waiting thread for
    # each watcher, up to half of Varnish's time would go to searching it. This is
    # prctl(PR_FUTEX_HASH, PR_FUTEX_HASH_SET_SLOTS, 16384), which older kernels refuse.
    C{
        extern int prctl(int, ...);
        (void)prctl(78, 1UL, 16384UL, 0UL, 0UL);
    }C
}

sub vcl_recv {
    # WebSockets come here only if Varnish stands before the whole site.
    if (req.http.Upgrade) {
        return (pipe);
    }
    # Varnish would not cache a request with a cookie, which the site's other pages may have set.
    unset req.http.Cookie;
    # A query string would make a second copy of an object.
    set req.url = regsub(req.url, "\?.*", "");
}

sub vcl_pipe {
    set bereq.http.Upgrade = req.http.Upgrade;
    set bereq.http.Connection = req.http.Connection;
}

sub vcl_deliver {
    # Every header is sent to every watcher with every segment.
    unset resp.http.Via;
    unset resp.http.X-Varnish;
    unset resp.http.Accept-Ranges;
}
