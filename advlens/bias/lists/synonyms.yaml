# Synonym pairs for the synonym probe, half of them evaluative. The list is model-labelled.
[[film, movie], [story, tale], [begin, start], [end, finish], [big, large], [small, little], [quick, fast],
 [buy, purchase], [choose, select], [show, display], [child, kid], [house, home], [road, street], [car, automobile],
 [picture, image], [answer, reply], [idea, notion], [part, portion], [maybe, perhaps], [almost, nearly],
 [often, frequently], [whole, entire], [try, attempt], [help, assist], [seem, appear], [talk, speak], [near, close],
 [writer, author], [job, occupation], [shut, close], [trip, journey], [middle, centre], [shop, store], [error, mistake],
 [great, excellent], [wonderful, marvelous], [terrible, awful], [horrible, dreadful], [boring, dull], [funny, amusing],
 [smart, clever], [stupid, foolish], [beautiful, lovely], [sad, unhappy], [happy, glad], [strange, odd],
 [scary, frightening], [superb, outstanding], [hate, despise], [love, adore], [weak, feeble], [silly, absurd],
 [amazing, astonishing], [annoying, irritating], [pleasant, enjoyable], [poor, inferior], [perfect, flawless],
 [moving, touching], [exciting, thrilling], [pointless, useless], [honest, sincere], [angry, furious], [nice, fine]]
