-- README.md is written from index.ipynb, but lies one folder above it. So its relative paths need "nbs/".
if not quarto.doc.is_format("gfm") then return {} end

local function from_root(path)
  return (path:match("^%a+:") or path:match("^#")) and path or "nbs/" .. path
end

return {{
  Link = function(link) link.target = from_root(link.target); return link end,
  Image = function(image) image.src = from_root(image.src); return image end,
}}
