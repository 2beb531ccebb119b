-- Quarto loads jQuery and RequireJS from a CDN on any page with an HTML output. No output here has a script.
function Meta(meta)
  local includes = meta["header-includes"]
  meta["header-includes"] = includes and includes:filter(function(blocks)
    return not pandoc.write(pandoc.Pandoc(blocks), "html"):find("cdn.jsdelivr.net/npm/requirejs", 1, true)
  end)
  return meta
end
