# What `cargo cutile gdb` tells the debugger. The words in at signs are filled in first.
#
# Just before it loads a wanted kernel's cubin, the program calls @HOOK@ with the address of three
# words: a tag, the number of the path that matched, and the kernel's symbol. That breakpoint sets
# another, pending, on the symbol.

set breakpoint pending on

define cutile-break-on-announced-kernel
  set $cutile_words = (unsigned long *) @FIRST_ARGUMENT@
  if $cutile_words[0] == @TAG@
    eval "set $cutile_matched_%lu = 1", $cutile_words[1]
    set $cutile_symbol = (char *) $cutile_words[2]
    # A variable named after the symbol counts its announcements, so that it gets one breakpoint.
    eval "init-if-undefined $cutile%s = 0", $cutile_symbol
    eval "set $cutile_seen = $cutile%s++", $cutile_symbol
    if !$cutile_seen
      eval "break %s", $cutile_symbol
    end
  end
end

with language c -- break @HOOK@
commands
  silent
  with language c -- cutile-break-on-announced-kernel
  continue
end

# Once the program has ended, and so has no thread, this names each path that matched nothing.
define cutile-report-unmatched-paths
  if $_thread == 0 && !($_isvoid($_exitcode) && $_isvoid($_exitsignal))
@REPORTS@  end
end

define hook-stop
  with language c -- cutile-report-unmatched-paths
end
